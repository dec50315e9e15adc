//go:build linux && slow

package containers

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// debianImage is Debian with curl, Python and PostgreSQL. It knows nothing of the gateway.
const debianImage = rig.FilesHost + "/debian:1"

// newUpstream starts a server that is also a registry with debianImage, and at /packages a mirror with the package greet.
func newUpstream(t *testing.T) *rig.Upstream {
	upstream := rig.NewUpstream(t)
	upstream.Handle("/v2/", newRegistry(t))
	mirror := t.TempDir()
	rig.RunOnHost(t, mirror, `umask 022 && mkdir -p p/DEBIAN p/usr/bin &&
		printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: root\nDescription: greets\n' >p/DEBIAN/control &&
		printf '#!/bin/sh\necho greetings\n' >p/usr/bin/greet && chmod +x p/usr/bin/greet && dpkg-deb --root-owner-group -Znone --build p greet.deb &&
		{ cat p/DEBIAN/control; printf 'Filename: greet.deb\nSize: %s\nSHA256: %.64s\n' $(stat -c %s greet.deb) "$(sha256sum greet.deb)"; } >Packages`)
	upstream.Handle("/packages/", http.StripPrefix("/packages", http.FileServer(http.Dir(mirror))))
	return upstream
}

func newRegistry(t *testing.T) http.Handler {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(handler)
	defer server.Close()
	image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}},
	})
	rig.Must(t, err)
	image, err = mutate.AppendLayers(mutate.ConfigMediaType(image, types.OCIConfigJSON), static.NewLayer(slimLayer(t), types.OCIUncompressedLayer))
	rig.Must(t, err)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/debian:1")
	rig.Must(t, err)
	rig.Must(t, remote.Write(tag, image, remote.WithTransport(server.Client().Transport)))
	return handler
}

// unneeded matches the larger parts of Debian that no container here uses. An emulated guest is slow to pull them.
var unneeded = regexp.MustCompile(`libLLVM|libz3|llvm|bitcode|/gconv/|/git|/scalar|libperl|/perl/|/zoneinfo/(right|posix)/|^\./(dev|usr/share/(i18n|locale|man|doc)|var/(cache/debconf|lib/postgresql))/.`)

func slimLayer(t *testing.T) []byte {
	file, err := os.Open(filepath.Join(rig.BinDir, "test/containers/postgres.tar"))
	rig.Must(t, err)
	defer file.Close()
	var layer bytes.Buffer
	r, w := tar.NewReader(file), tar.NewWriter(&layer)
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			rig.Must(t, w.Close())
			return layer.Bytes()
		}
		rig.Must(t, err)
		if !unneeded.MatchString(header.Name) && !unneeded.MatchString(header.Linkname) {
			rig.Must(t, w.WriteHeader(header))
			rig.Must(t, rig.ErrOf(io.Copy(w, r)))
		}
	}
}
