// Registry serves one container image on loopback, until its stdin ends. It prints its address first.
//
// Its first argument is the tar of stock:base. It makes a layer of the smaller part of that, in the file that
// its second argument names. Every name leads to this image, except that:
//
//	private/…  needs the user "reader" with the password "secret"
//	moved/…    redirects to a second server, which nothing may reach unless the operator has listed it
package main

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"runtime"
	"strings"
)

// unneeded matches the largest files, since an emulated guest takes long to write an image.
var unneeded = regexp.MustCompile(`^\./(usr/share/|usr/lib/(python|git-core|apt)|usr/lib/[^/]+/(gconv|perl|libperl|libapt)|usr/bin/(python|perl|git|scalar)|var/(cache|lib)/.)`)

func main() {
	layer, size, err := writeLayer(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	config := fmt.Sprintf(`{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [%q]},
		"config": {"Env": ["PATH=/usr/bin:/bin", "OF_IMAGE=yes"], "WorkingDir": "/srv", "Cmd": ["bash"]}}`, runtime.GOARCH, layer)
	manifest := fmt.Sprintf(`{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
		"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": "sha256:%x", "size": %d},
		"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": %q, "size": %d}]}`, sha256.Sum256([]byte(config)), len(config), layer, size)
	serveImage := func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.Contains(r.URL.Path, "/manifests/"):
			w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
			fmt.Fprint(w, manifest)
		case path.Base(r.URL.Path) == layer:
			http.ServeFile(w, r, os.Args[2])
		default:
			fmt.Fprint(w, config)
		}
	}
	second := strings.Replace(httptest.NewServer(http.HandlerFunc(serveImage)).URL, "127.0.0.1", "localhost", 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/v2/", strings.HasPrefix(r.URL.Path, "/v2/private/") && user+":"+password != "reader:secret":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/v2/moved/"):
			http.Redirect(w, r, second+r.URL.Path, http.StatusTemporaryRedirect)
		default:
			serveImage(w, r)
		}
	}))
	fmt.Println(server.Listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func writeLayer(from, to string) (digest string, size int64, _ error) {
	source, err := os.Open(from)
	if err != nil {
		return "", 0, err
	}
	defer source.Close()
	file, err := os.Create(to)
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	hash := sha256.New()
	in, out := tar.NewReader(source), tar.NewWriter(io.MultiWriter(file, hash))
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && !unneeded.MatchString(header.Name) {
			if err = out.WriteHeader(header); err == nil {
				_, err = io.Copy(out, in)
			}
		}
		if err != nil {
			return "", 0, err
		}
	}
	if err := out.Close(); err != nil {
		return "", 0, err
	}
	size, err = file.Seek(0, io.SeekCurrent)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), size, err
}
