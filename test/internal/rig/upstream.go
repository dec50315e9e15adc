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

// Both of these names lead to an Upstream. The secret TOKEN is only for APIHost.
const (
	APIHost   = "api.example.com"
	FilesHost = "files.example.com"
)

// FetchHello is a command that prints "hello" in a guest that can reach an Upstream.
const FetchHello = "curl -sS http://" + APIHost + "/hello"

// An Upstream is a web server on loopback that stands in for the internet.
type Upstream struct {
	*http.ServeMux
	Spec host.Spec // allows both names by HTTPS and APIHost by HTTP, and declares the secret TOKEN
}

// NewUpstream starts an Upstream until the test ends. It serves /hello, and /auth, which echoes the Authorization header.
func NewUpstream(t *testing.T) *Upstream {
	mux := http.NewServeMux()
	mux.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream") // the gateway does not redact this type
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

// Allow gives a spec the rules that lead to the Upstream, without its secret. It suits [Update].
func (u *Upstream) Allow(spec *host.Spec) {
	spec.Allow, spec.ConnectTo, spec.UpstreamCA = u.Spec.Allow, u.Spec.ConnectTo, u.Spec.UpstreamCA
}
