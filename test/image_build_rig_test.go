//go:build linux && !kvm

package test

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
)

// A workshop is a directory in which real tools make container images, and an ordinary user builds from them.
type workshop struct {
	t   *testing.T
	dir string
	env []string
}

const ordinaryID = 65534 // who builds when the tests run as root

// newWorkshop starts with an empty image in the OCI layout "oci", tagged "app".
func newWorkshop(t *testing.T) *workshop {
	dir, err := os.MkdirTemp("", "waxvm-workshop-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	w := &workshop{t, dir, []string{"PATH=" + dir + ":/usr/sbin:/sbin:" + os.Getenv("PATH"), "HOME=" + dir, "DOCKER_CONFIG=" + dir}}
	w.sh(`cp "$1" . && chmod 777 . && umoci init --layout oci && umoci new --image oci:app`, filepath.Join(binDir, "waxvm"))
	return w
}

func (w *workshop) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workshop) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(testContext(w.t), args[0], args[1:]...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return cmd
}

func (w *workshop) run(cmd *exec.Cmd) string {
	w.t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func (w *workshop) sh(text string, args ...string) string {
	w.t.Helper()
	return w.run(w.command(append([]string{"sh", "-ec", text, "sh"}, args...)...))
}

// asUser is command, for a user other than root.
func (w *workshop) asUser(args ...string) *exec.Cmd {
	cmd := w.command(args...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryID, Gid: ordinaryID}}
	}
	return cmd
}

// A layerEntry is one member of a layer's tar.
type layerEntry struct {
	tar.Header
	content string
}

func layerFile(name, content string) layerEntry {
	return layerEntry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, content}
}

func layerLink(name, target string) layerEntry {
	return layerEntry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

func (w *workshop) addLayer(entries ...layerEntry) {
	w.t.Helper()
	var b bytes.Buffer
	archive := tar.NewWriter(&b)
	for _, e := range entries {
		e.Size, e.Format = int64(len(e.content)), tar.FormatPAX
		must(w.t, archive.WriteHeader(&e.Header))
		_, err := archive.Write([]byte(e.content))
		must(w.t, err)
	}
	must(w.t, archive.Close())
	must(w.t, os.WriteFile(w.path("layer.tar"), b.Bytes(), 0o644))
	w.sh("umoci raw add-layer --image oci:app layer.tar && chmod -R a+rX oci")
}

// addPrograms adds a layer with some of this machine's programs, and their libraries.
func (w *workshop) addPrograms(names ...string) {
	w.t.Helper()
	w.sh(`for name; do for dir in /usr/bin /bin; do [ -e $dir/$name ] && echo $dir/$name && ldd $dir/$name && break; done; done |
			grep -o '/[^ ]*' | sort -u | tar -chPf layer.tar --hard-dereference --transform 's,^/,,' -T -
		umoci raw add-layer --image oci:app layer.tar && chmod -R a+rX oci`, names...)
}

// build makes built.img as an ordinary user, checks its disk, and returns its checksum.
func (w *workshop) build(source string) string {
	w.t.Helper()
	w.run(w.asUser("./waxvm", "image", "build", "built", source, "-o", "built.img"))
	wantCleanDisk(w.t, w.path("built.img"))
	return w.sh("sha256sum built.img")
}

// boot returns a session of built.img.
func (w *workshop) boot() *host.Session {
	name := strings.TrimPrefix(filepath.Base(w.dir), "waxvm-")
	_, err := imagesIn(w.t, stateDir).Add(testContext(w.t), name, w.path("built.img"))
	must(w.t, err)
	return newSession(w.t, theHost, host.Spec{Image: name})
}
