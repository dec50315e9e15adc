//go:build linux

package images

import (
	"bytes"
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// oddFiles makes in /kept all the kinds of file that an image must keep, and changes some of the image's own files.
const oddFiles = `mkdir -p /kept/private /kept/shared && cd /kept
head -c 5000000 /dev/urandom >large && ln large shared/large && truncate -s 3M holes
echo text >owned && chown 1234:5678 owned && chmod 6751 owned && ln owned private/owned && chmod 700 private && chmod 1777 shared
ln -s /nowhere link && chown -h 7:8 link && mkfifo fifo && touch .wh.owned "$(printf 'new\nline \377')" $(printf %0255d 1)
cp /usr/bin/true capable && ln /usr/bin/env from-image && mv /etc/default moved && rm /usr/bin/yes
python3 -S <<'END'
import os, socket, struct
os.setxattr("owned", "user.note", b"\0binary\xff")
os.setxattr("capable", "security.capability", struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0))
acl = struct.pack("<I" + "HHi" * 5, 2, 1, 7, -1, 2, 5, 1234, 4, 5, -1, 16, 5, -1, 32, 0, -1)
os.setxattr("shared", "system.posix_acl_default", acl)
os.setxattr("large", "system.posix_acl_access", acl)
socket.socket(socket.AF_UNIX).bind("/tmp/socket")
END`

// listEtc lists the files in the places where waxvm writes its settings, and sums up those that it adds lines to.
const listEtc = `find /etc /usr/local /root /home ! -type d ! -path '/etc/default/*' ! -name mtab ! -name machine-id ! -name environment | sort
cat /etc/ssl/certs/ca-certificates.crt /etc/environment 2>/dev/null | cksum`

func commit(t *testing.T, h *host.Host, s *host.Session, name string) (image host.Image, warnings []string) {
	t.Helper()
	image, err := imagebuild.Commit(rig.Context(t), h, s.Name(), name, imagebuild.CommitOptions{Warn: func(text string) { warnings = append(warnings, text) }})
	rig.Must(t, err)
	return image, warnings
}

// addTreelist stores an image that holds only the program /treelist.
func addTreelist(t *testing.T, dir, name string, config imagefile.Config) {
	tree := t.TempDir()
	rig.Must(t, fixture.Build(t.Context(), filepath.Join(tree, "treelist"), "test/internal/treelist"))
	archive := rig.RunOnHost(t, tree, "mkdir -p run/app && echo hidden >run/app/file && tar --owner=0 --group=0 -c .")
	rig.Must(t, rig.ErrOf(rig.OpenImages(t, dir).Build(t.Context(), name, func(dst string) error {
		return rig.ErrOf(rootfs.BuildFiles(t.Context(), dst, strings.NewReader(archive), config, rootfs.Options{}))
	})))
}

func wantOnlySessions(t *testing.T, h *host.Host, count int) {
	t.Helper()
	sessions, err := h.List(rig.Context(t))
	rig.Must(t, err)
	snapshots, err := h.Snapshots(rig.Context(t))
	rig.Must(t, err)
	if len(sessions) != count || len(snapshots) > 0 {
		t.Errorf("the host has %d sessions and %d snapshots, want %d and none", len(sessions), len(snapshots), count)
	}
}

func TestCommit(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	addTreelist(t, dir, "treelist", imagefile.Config{})
	h := rig.OpenHost(t, host.Config{Dir: dir, Egress: egress.New(egress.Config{})})
	tools := []host.ToolDisk{{Image: "treelist", Path: "/opt/tools"}}
	spec := rig.NewUpstream(t).Spec
	spec.Tools, spec.Secrets[0].Stable, spec.Secrets[0].Value = tools, true, "the real value"
	spec.Containers = new(true)
	source := rig.NewSession(t, h, spec)
	run := func(s *host.Session, script string) string { return rig.Output(t, rig.Script(t, s, script)) }

	run(source, "set -e; touch /var/lib/docker/volume; "+oddFiles)
	rig.Output(t, rig.ScriptWithID(t, source, "echo a-recorded-call"))
	run(source, `echo "key = $TOKEN" >/saved && cat /etc/ssl/certs/ca-certificates.crt >/bundle.pem && update-ca-certificates 2>&1`)
	// An archive reads /a first and /z last, so they agree only if it is of one moment.
	service := rig.Script(t, source, `echo started >>/starts; while :; do echo "$((n += 1))" >>/a; echo $n >>/z; sleep 0.2; done`)
	service.Service, service.User = "busy", "root"
	rig.Must(t, service.Detach())
	run(source, "until [ -s /z ]; do sleep 0.1; done")
	listing, booted := run(source, "/opt/tools/treelist /kept"), rig.VM(t, source).Booted
	token, authority := run(source, `printf %s "$TOKEN"`), strings.Split(run(source, "cat /run/waxvm/ca.crt"), "\n")[1]
	machineID := strings.TrimSpace(run(source, "cat /etc/machine-id"))

	image, warnings := commit(t, h, source, "ready")
	if want := []string{`"/saved" had a token, which the image has as zeros`}; !slices.Equal(warnings, want) {
		t.Errorf("got the warnings %q, want %q", warnings, want)
	}
	wantOnlySessions(t, h, 1)
	contents, err := os.ReadFile(rig.ImagePath(dir, image.Digest))
	rig.Must(t, err)
	for _, text := range []string{token, authority, machineID, "waxvm gateway", "waxvm-gateway", " # waxvm", "-recorded-call", "throwaway-"} {
		if bytes.Contains(contents, []byte(text)) {
			t.Errorf("the image has %q", text)
		}
	}

	if rig.VM(t, source).Booted != booted {
		t.Error("the source has booted again")
	}
	rig.WantOutput(t, source, `curl -sS -H "Authorization: $(cut -c7- /saved)" https://`+rig.APIHost+"/auth; cat /starts", "the real value\nstarted\n")

	s := rig.NewSession(t, h, host.Spec{Image: "ready"})
	rig.WantOutput(t, s, "cat /saved /starts; find /opt/tools /var/lib/docker -mindepth 1; ls /usr/bin/yes /etc/default /tmp/socket 2>/dev/null; cmp /bundle.pem /etc/ssl/certs/ca-certificates.crt",
		"key = waxvm_"+strings.Repeat("0", 40)+"\nstarted\n")
	rig.WantOutput(t, s, `case $(($(tail -n1 /a) - $(tail -n1 /z))) in 0 | 1) echo one moment ;; esac`, "one moment\n")
	if got, want := run(s, listEtc), run(rig.NewSession(t, h, host.Spec{}), listEtc); got != want {
		t.Errorf("the image's settings differ from those of its base:\n%s\nwant:\n%s", got, want)
	}
	if got := run(rig.NewSession(t, h, host.Spec{Image: "ready", Tools: tools}), "/opt/tools/treelist /kept"); got != listing {
		t.Errorf("the image has:\n%s\nwant:\n%s", got, listing)
	}
}

// withKey returns a host's default project, as a client on the network has it.
func withKey(t *testing.T, h *host.Host) *host.Host {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	served := make(chan error)
	go func() { served <- h.ServeNetwork(t.Context(), listener) }()
	t.Cleanup(func() { rig.Must(t, <-served) })
	key, err := h.CreateKey(t.Context(), host.Key{Project: "default"})
	rig.Must(t, err)
	client, err := host.ConnectRemote(t.Context(), host.Remote{URL: "http://" + listener.Addr().String(), Key: key})
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, client.Close()) })
	return client
}

// A commit works with a key, needs no program of the image's, and leaves a session asleep.
// It keeps the image's settings, and its files in /run.
func TestCommitBareImage(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	addTreelist(t, dir, "bare", imagefile.Config{Env: []string{"A=b"}, User: "7:8", WorkingDir: "/work", Entrypoint: []string{"/treelist"}, Cmd: []string{"."}, CPUs: 2})
	h := rig.OpenHost(t, host.Config{Dir: dir})
	source := rig.NewSession(t, h, host.Spec{Image: "bare"})
	rig.Must(t, source.As("0").WriteFile(rig.Context(t), "/added", []byte("new"), 0o644))
	rig.Sleep(t, source)

	commit(t, withKey(t, h), source, "copy")
	rig.WantState(t, source, host.Asleep)
	var configs []imagefile.Config
	for _, name := range []string{"bare", "copy"} {
		image, err := h.Images().Get(rig.Context(t), name)
		rig.Must(t, err)
		configs = append(configs, *image.Config)
	}
	if !reflect.DeepEqual(configs[0], configs[1]) {
		t.Errorf("the settings were %+v, and are %+v", configs[0], configs[1])
	}
	s := rig.NewSession(t, h, host.Spec{Image: "copy"})
	rig.WantGuestFile(t, s, "/added", "new")
	rig.WantGuestFile(t, s, "/run/app/file", "hidden\n")
}

func TestCommitRefusals(t *testing.T) {
	t.Parallel()
	h := rig.OpenHost(t, host.Config{})
	source := rig.NewSession(t, h, host.Spec{})
	try := func(ctx context.Context, session, name string) error {
		return rig.ErrOf(imagebuild.Commit(ctx, h, session, name, imagebuild.CommitOptions{}))
	}
	rig.WantKind(t, try(rig.Context(t), "missing", "copy"), fs.ErrNotExist, "missing")
	rig.WantWords(t, try(rig.Context(t), source.Name(), "No Name"), "No Name")
	cramped := imagebuild.CommitOptions{Staging: imagebuild.Staging{MaxSize: 1 << 20}} // it fails while the guest is still sending
	rig.WantWords(t, rig.ErrOf(imagebuild.Commit(rig.Context(t), h, source.Name(), "copy", cramped)), "more than the 1 MiB")

	rig.Output(t, source.Command(rig.Context(t), "python3", "-Sc", "import os\nos.chdir('/boot')\nfor _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)"))
	rig.WantWords(t, try(rig.Context(t), source.Name(), "copy"), "/boot/ddd", "name too long")
	rig.WantKind(t, rig.ErrOf(h.Images().Get(rig.Context(t), "copy")), fs.ErrNotExist)
	wantOnlySessions(t, h, 1)
}
