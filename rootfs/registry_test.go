//go:build !quick

package rootfs_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
)

// serve offers l's blobs as a registry does, with manifest under every tag. The handler may take over a request for one blob.
func serve(t *testing.T, l layout, manifest descriptor, blob []byte, handle func(http.ResponseWriter) bool) (reference string) {
	t.Setenv("DOCKER_CONFIG", layout{"config.json": []byte("{}")}.directory(t))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		wanted := descriptor{Digest: path.Base(r.URL.Path)}
		if wanted.Digest == "latest" {
			wanted = manifest
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(l[wanted.path()])))
		if wanted.Digest != digestOf(blob) || !handle(w) {
			_, _ = w.Write(l[wanted.path()])
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/app"
}

func TestPullSurvivesAFlakyRegistry(t *testing.T) {
	tar, l := archive(t, file("f", strings.Repeat("content", 100_000))), layout{}
	index := l.add(indexJSON(l.addImage("s390x"), l.addImage(runtime.GOARCH, tar)))
	var requests atomic.Int32
	reference := serve(t, l, index, tar, func(w http.ResponseWriter) bool {
		switch requests.Add(1) {
		case 1:
			w.Header().Del("Content-Length")
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			_, _ = w.Write(tar[:300_001])
		default:
			return false
		}
		return true
	})
	if !bytes.Equal(buildFrom(t, reference).bytes(), buildFrom(t, layoutOf(tar).directory(t)).bytes()) || requests.Load() != 3 {
		t.Errorf("after %d requests, the image differs from its layout's", requests.Load())
	}
}

func TestPullRefusesAWrongBlob(t *testing.T) {
	tar, other, l := archive(t, file("f", "right")), archive(t, file("f", "wrong")), layout{}
	reference := serve(t, l, l.addImage(runtime.GOARCH, tar), tar, func(w http.ResponseWriter) bool {
		_, _ = w.Write(other)
		return true
	})
	refuseSource(t, reference, "layer 1 of 1", "its digest is "+digestOf(other))
}

func TestLoginDecidesWhoPulls(t *testing.T) {
	requests := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		requests <- user + ":" + password
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	address := server.Listener.Addr().String()
	t.Setenv("DOCKER_CONFIG", layout{"config.json": []byte(`{"auths":{"` + address + `":{"username":"operator","password":"own"}}}`)}.directory(t))

	for _, c := range []struct {
		login   rootfs.Login
		refusal error
		want    string // the credentials of the last request, or nothing if there is no request
	}{
		{refusal: fs.ErrPermission},
		{want: ":"},
		{login: rootfs.Login{Username: "key", Password: "given"}, want: "key:given"},
		{login: rootfs.Login{FromDocker: true}, want: "operator:own"},
	} {
		var asked, last string
		_, err := rootfs.FindRemote(t.Context(), address+"/app", rootfs.Options{Login: func(registry string) (rootfs.Login, error) {
			asked = registry
			return c.login, c.refusal
		}})
		for len(requests) > 0 {
			last = <-requests
		}
		if asked != address || last != c.want || c.refusal != nil && !errors.Is(err, c.refusal) {
			t.Errorf("%+v: asked about %q, sent %q, and got %v", c, asked, last, err)
		}
	}
}
