//go:build linux

package rig

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// The names that lead to an outside's web server. Only the first has the secret.
const (
	APIHost   = "api.example.com"
	FilesHost = "files.example.com"
)

const FetchHello = "curl -sS http://" + APIHost + "/hello"

// An Upstream is the servers that a test's guests can reach, all on loopback.
type Upstream struct {
	*http.ServeMux
	Spec host.Spec // allows the web server, with HTTPS and on port 80, and has the secret TOKEN
}

func NewUpstream(t *testing.T) *Upstream {
	mux := http.NewServeMux()
	mux.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream") // which the gateway does not redact
		fmt.Fprintln(w, r.Header.Get("Authorization"))
	})
	secure, certificate := fixture.HTTPS(mux)
	t.Cleanup(secure.Close)
	plain := httptest.NewServer(mux)
	t.Cleanup(plain.Close)
	address := secure.Listener.Addr().String()
	return &Upstream{mux, host.Spec{
		IdleTimeout: -1,
		Allow:       []string{APIHost, FilesHost, APIHost + ":80"},
		Secrets:     []host.Secret{{Name: "TOKEN", Hosts: []string{APIHost}}},
		ConnectTo:   map[string]string{APIHost + ":443": address, FilesHost + ":443": address, APIHost + ":80": plain.Listener.Addr().String()},
		UpstreamCA:  certificate,
	}}
}
