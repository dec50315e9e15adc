//go:build linux

package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The gateway's resolver and dialer are injected, so nothing here leaves loopback.
func TestAKeysSessionReachesOnlyPublicNamesWithinTheCeiling(t *testing.T) {
	t.Parallel()
	const public = "93.184.216.34"
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))
	defer upstream.Close()
	var mu sync.Mutex
	var dialed, secretsOf []string
	note := func(list *[]string, text string) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, text)
	}
	gateway := egress.New(egress.Config{
		Proxy: http.ProxyURL(nil),
		Resolve: func(_ context.Context, name string) ([]netip.Addr, error) {
			address, err := netip.ParseAddr(map[string]string{"public.test": public, "internal.test": "10.0.0.1"}[name])
			return []netip.Addr{address}, err
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			note(&dialed, address)
			return new(net.Dialer).DialContext(ctx, network, upstream.Listener.Addr().String())
		},
		Secret: func(_ context.Context, session, _ string) (string, error) {
			note(&secretsOf, session)
			return "", fs.ErrNotExist
		},
	})
	ctx := rig.Context(t)
	operator, err := host.Open(host.Config{Dir: rig.SeededDir(t), Assets: rig.AssetsDir, Throwaway: true, Egress: gateway})
	rig.Must(t, err)
	defer operator.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	go func() { _ = operator.ServeNetwork(ctx, listener) }()
	rig.Must(t, operator.CreateProject(ctx, "team", host.Limits{Allow: []string{"*", "*:80"}}))
	key, err := operator.CreateKey(ctx, host.Key{Project: "team"})
	rig.Must(t, err)
	url := "http://" + listener.Addr().String()
	h, err := host.ConnectRemote(ctx, host.Remote{URL: url, Key: key})
	rig.Must(t, err)
	defer h.Close()

	// The operator's session has the same name and the same secret, and only that one has a value.
	spec := host.Spec{Memory: rig.SmallMemory, Allow: []string{"*", "*:80"}, Secrets: []host.Secret{{Name: "TOKEN", Hosts: []string{"public.test"}}}}
	rig.Must(t, rig.Create(t, operator, "box", spec).SetSecret(ctx, "TOKEN", "the operator's"))
	s := rig.Create(t, h, "box", spec)
	want := func(command, says string) {
		t.Helper()
		if got := rig.Output(t, rig.Script(t, s, command+" 2>&1; true")); !strings.Contains(got, says) {
			t.Errorf("%s printed %q, want %q", command, got, says)
		}
	}
	want("curl -sS http://public.test", "hello")
	want("curl -sS http://internal.test", "resolves to a private address")
	want(`curl -sS https://public.test -H "Authorization: Bearer $TOKEN"`, "has no value")
	err = s.Update(ctx, func(spec *host.Spec) { spec.ConnectTo["internal.test:80"] = "10.0.0.1:80" })
	if !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a key's connect-to gave %v", err)
	}
	rig.Must(t, operator.UpdateProject(ctx, "team", func(limits *host.Limits) { limits.Allow = nil }))
	want("curl -sS http://public.test", "Could not resolve host")

	mu.Lock()
	defer mu.Unlock()
	if got := fmt.Sprint(dialed, secretsOf); got != "["+public+":80] [team/box]" {
		t.Errorf("the gateway's dials, and the sessions whose secrets it asked for, are %s", got)
	}
}
