//go:build linux && !kvm

package images

import (
	"archive/tar"
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A workspace is a directory in which real tools make container images, and an ordinary user builds from them.
type workspace struct {
	t   *testing.T
	ctx context.Context // ends its commands
	dir string
	env []string
}

const ordinaryUID = 65534 // the user who builds, if the tests run as root

// newWorkspace returns a workspace with an empty image, tagged "app", in the OCI layout "oci".
func newWorkspace(t *testing.T) *workspace {
	dir, err := os.MkdirTemp("", "waxvm-workspace-")
	rig.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	w := &workspace{t, rig.Context(t), dir, []string{"PATH=" + dir + ":/usr/sbin:/sbin:" + os.Getenv("PATH"), "HOME=" + dir, "DOCKER_CONFIG=" + dir}}
	w.sh(`cp "$1" . && chmod 777 . && umoci init --layout oci && umoci new --image oci:app`, filepath.Join(rig.BinDir, "waxvm"))
	return w
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w *workspace) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return cmd
}

func (w *workspace) run(cmd *exec.Cmd) string {
	w.t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

func (w *workspace) sh(text string, args ...string) string {
	w.t.Helper()
	return w.run(w.command(append([]string{"sh", "-ec", text, "sh"}, args...)...))
}

// asUser is like command, but runs it as a user other than root.
func (w *workspace) asUser(args ...string) *exec.Cmd {
	cmd := w.command(args...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryUID, Gid: ordinaryUID}}
	}
	return cmd
}

func layerFile(name, content string) fixture.Entry {
	return fixture.Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, Content: content}
}

func layerLink(name, target string) fixture.Entry {
	return fixture.Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

func (w *workspace) addLayer(entries ...fixture.Entry) {
	w.t.Helper()
	for i := range entries {
		entries[i].Format = tar.FormatPAX // which keeps fractions of a second
	}
	var b bytes.Buffer
	rig.Must(w.t, fixture.WriteEntries(tar.NewWriter(&b), entries))
	rig.Must(w.t, os.WriteFile(w.path("layer.tar"), b.Bytes(), 0o644))
	w.sh("umoci raw add-layer --image oci:app layer.tar && chmod -R a+rX oci")
}

// addPrograms adds a layer with some of this machine's programs, and their libraries.
func (w *workspace) addPrograms(names ...string) {
	w.t.Helper()
	w.sh(`for name; do for dir in /usr/bin /bin; do [ -e $dir/$name ] && echo $dir/$name && ldd $dir/$name && break; done; done |
			grep -o '/[^ ]*' | sort -u | tar -chPf layer.tar --hard-dereference --transform 's,^/,,' -T -
		umoci raw add-layer --image oci:app layer.tar && chmod -R a+rX oci`, names...)
}

// build makes built.img as an ordinary user, checks its disk, and returns its checksum.
func (w *workspace) build(source string) string {
	w.t.Helper()
	w.run(w.asUser("./waxvm", "image", "build", "built", source, "-o", "built.img"))
	rig.WantCleanDisk(w.t, w.path("built.img"))
	return w.sh("sha256sum built.img")
}

// boot returns a session of built.img.
func (w *workspace) boot() *host.Session {
	name := strings.TrimPrefix(filepath.Base(w.dir), "waxvm-")
	_, err := rig.OpenImages(w.t, rig.SharedStateDir(w.t)).Add(rig.Context(w.t), name, w.path("built.img"))
	rig.Must(w.t, err)
	return rig.NewSession(w.t, rig.SharedHost(w.t), host.Spec{Image: name})
}
