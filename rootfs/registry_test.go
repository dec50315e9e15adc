//go:build !quick

package rootfs_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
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
