//go:build linux

package lifecycle

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// treeTools is a tool disk with the programs treelist and treemix, which need nothing from an image.
var treeTools = []host.ToolDisk{{Image: "trees", Path: "/trees"}}

func addTreeTools(t *testing.T, h *host.Host) {
	list, listErr := fixture.Program(rig.Context(t), "test/internal/treelist")
	mix, mixErr := fixture.Program(rig.Context(t), "test/internal/treemix")
	rig.Must(t, errors.Join(listErr, mixErr))
	rig.Must(t, rig.ErrOf(h.Images().Build(rig.Context(t), "trees", func(dst string) error {
		return fixture.Disk(rig.Context(t), dst, fixture.Files{"list": list, "mix": mix})
	})))
}

func listTree(t *testing.T, s *host.Session, dir string) string {
	t.Helper()
	return rig.Output(t, s.Command(rig.Context(t), "/trees/list", "-exact", dir))
}

func wantTree(t *testing.T, s *host.Session, dir, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(listTree(t, s, dir), "\n")); diff != "" {
		t.Errorf("%s in %s differs (-want +got):\n%.4000s", dir, s.Name(), diff)
	}
}

// addBareImage stores an image that has no program, and only some directories. Their files depend on the version.
func addBareImage(t *testing.T, h *host.Host, name string, version int, dirs ...string) (digest string) {
	var entries []fixture.Entry
	for _, dir := range dirs {
		for _, header := range []tar.Header{
			{Name: dir + "/", Mode: 0o750, Uid: version},
			{Name: dir + "/sub/", Mode: 0o755},
			{Name: dir + "/sub/shared", Mode: 0o644, Size: 5000},
			{Name: dir + "/twin", Typeflag: tar.TypeLink, Linkname: dir + "/sub/shared"},
			{Name: fmt.Sprint(dir, "/sub/only-", version), Mode: 0o4755, Size: 10, PAXRecords: map[string]string{"SCHILY.xattr.user.from": "image"}},
			{Name: dir + "/link", Typeflag: tar.TypeSymlink, Linkname: fmt.Sprint("sub/only-", version)},
		} {
			header.ModTime = time.Unix(int64(1e9+version), 0)
			entries = append(entries, fixture.Entry{Header: header, Content: strings.Repeat(string(rune('a'+version)), int(header.Size))})
		}
	}
	return rig.AddImageOf(t, h, name, entries)
}

func TestMoveToImage(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	addTreeTools(t, h)
	addBareImage(t, h, "app", 1, "etc/apt", "opt")
	s := rig.Create(t, h, "box", host.Spec{Tools: treeTools, Disk: 256 << 20, Containers: new(true)})
	const prepare = `set -e
		mkdir -p /home/agent/work /big /data
		rm -r /etc/apt/apt.conf.d
		mv /etc/apt/trusted.gpg.d /etc/apt/renamed
		/trees/mix 1 150 /home/agent/work /etc/apt /opt
		echo alone >/data/file; ln /data/file /data/other-name; ln -s /home/agent /data/home
		touch /var/lib/docker/kept /var/lib/containers/lost
		python3 -c 'import os
for _ in range(3000): os.mkdir("d"); os.chdir("d")'
		fallocate -l 90M /big/file`
	first := rig.ScriptWithID(t, s, prepare)
	printed := rig.Output(t, first)
	work, apt := listTree(t, s, "/home/agent/work"), listTree(t, s, "/etc/apt")
	rig.StartCounter(t, s)

	for path, says := range map[string]string{
		"/nothing":                "has no",
		"/data/file/below":        "has no",
		"/data/home":              `only a link to the directory "/home/agent"`,
		"/data/home/work":         `keep "/home/agent/work" instead`,
		"/var/lib/docker/volumes": "keep /var/lib/docker instead",
		"/d":                      "over 1024 directories deep",
	} {
		rig.WantKind(t, rig.ErrOf(s.MoveToImage(rig.Context(t), "app", "/opt", path)), fs.ErrInvalid, says)
	}
	rig.Pause(t, s)
	rig.WantKind(t, rig.ErrOf(s.MoveToImage(rig.Context(t), "app", "/big")), host.ErrExhausted, "--disk 384M")
	rig.WantState(t, s, host.Paused)
	rig.WantCount(t, s, 1)
	if snapshots, err := h.Snapshots(rig.Context(t)); err != nil || len(snapshots) > 0 {
		t.Errorf("refused moves have left %v (%v)", snapshots, err)
	}

	snapshot, err := s.MoveToImage(rig.Context(t), "app", "/home/agent/work", "/etc/apt", "/data/file", "/var/lib/docker")
	rig.Must(t, err)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "box", "disk.img"))
	if info := rig.Info(t, s); info.State != host.Asleep || info.Crash != "" || info.Usage.Disk > 40<<20 {
		t.Errorf("after the move, the session is %+v", info)
	}
	wantTree(t, s, "/home/agent/work", work)
	wantTree(t, s, "/etc/apt", apt)
	wantTree(t, s, "/opt", listTree(t, rig.Create(t, h, "fresh", host.Spec{Image: "app", Tools: treeTools}), "/opt"))
	rig.WantGuestFile(t, s, "/data/file", "alone\n")
	rig.WantGuestFile(t, s, "/var/lib/docker/kept", "")
	for _, path := range []string{"/usr/bin", "/d", "/data/other-name", "/home/agent/.bashrc", "/var/lib/containers/lost"} {
		if _, err := s.Stat(rig.Context(t), path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s should be gone, and gives %v", path, err)
		}
	}
	if got := rig.Output(t, rig.ScriptWithID(t, s, prepare)); got != printed { // there is no sh to run it again
		t.Errorf("the replay printed %q, want %q", got, printed)
	}
	wantTree(t, rig.Fork(t, h, s, rig.WithMemory, 1)[0], "/etc/apt", apt)
	rig.WantOutput(t, rig.Create(t, h, "back", host.Spec{From: snapshot}), "cat /data/other-name /var/lib/containers/lost", "alone\n")

	// Only the VM that does the move can find these two, and it then undoes its work.
	rig.Must(t, s.MkdirAll(rig.Context(t), "/bin/own", 0o755))
	rig.WantKind(t, rig.ErrOf(s.MoveToImage(rig.Context(t), "base", "/bin/own")), fs.ErrInvalid, `in the new image, "/bin" is a link`)
	rig.Update(t, s, func(spec *host.Spec) { spec.Init = "/sbin/init" })
	rig.WantKind(t, rig.ErrOf(s.MoveToImage(rig.Context(t), "base", "/etc/apt")), fs.ErrInvalid, "lacks the session's init")
	rig.WantCleanDisk(t, rig.SessionPath(dir, "box", "disk.img"))
	rig.Update(t, s, func(spec *host.Spec) { spec.Init = "" })
	wantTree(t, s, "/home/agent/work", work)
}
