package listen

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
)

func TestOnlyAFleetsNodesReachItsHTTPHandler(t *testing.T) {
	dir := t.TempDir()
	server, node, stranger := must(OpenPeers("127.0.0.1:0", dir)), must(OpenPeers("127.0.0.1:0", dir)), must(OpenPeers("127.0.0.1:0", t.TempDir()))
	defer node.Close()
	defer stranger.Close()
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- server.Serve(ctx, func(context.Context, net.Listener) error { return nil },
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }), slog.New(slog.DiscardHandler))
	}()
	get := func(config *tls.Config) error {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server.Address(), nil)))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body := string(must(io.ReadAll(response.Body))); body != "hello" {
			t.Errorf("the handler said %q", body)
		}
		return nil
	}
	if err := get(node.tls); err != nil {
		t.Errorf("a node got %v", err)
	}
	stranger.tls.RootCAs = node.tls.RootCAs
	for who, config := range map[string]*tls.Config{"another fleet's node": stranger.tls, "a client without a certificate": {RootCAs: node.tls.RootCAs, ServerName: peerName}} {
		if get(config) == nil {
			t.Errorf("%s was served", who)
		}
	}
	stop()
	if err := <-served; err != nil {
		t.Error(err)
	}
}
