//go:build !quick

package rootfs_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/rootfs"
)

// An entry is one member of a test's tar.
type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

func dir(name string, mode int64) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

func symlink(name, target string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func hardLink(name, target string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

func device(name string, kind byte, major, minor int64) entry {
	return entry{Header: tar.Header{Typeflag: kind, Name: name, Devmajor: major, Devminor: minor}}
}

// with adds PAX records, given as key, value, key, value.
func (e entry) with(records ...string) entry {
	e.PAXRecords = map[string]string{}
	for i := 0; i < len(records); i += 2 {
		e.PAXRecords[records[i]] = records[i+1]
	}
	return e
}

func archive(t testing.TB, entries ...entry) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		if err := w.WriteHeader(&e.Header); err != nil {
			t.Fatal(err)
		}
		if _, err := w.Write([]byte(e.content)); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

// A disk is a built file, which tests read through e2fsprogs.
type disk struct {
	t    *testing.T
	path string
}

func newDisk(t *testing.T) disk { return disk{t, filepath.Join(t.TempDir(), "disk.img")} }

func (d disk) buildTar(ctx context.Context, input []byte) error {
	_, err := rootfs.BuildTar(ctx, d.path, bytes.NewReader(input), rootfs.Options{})
	return err
}

func build(t *testing.T, entries ...entry) disk {
	t.Helper()
	d := newDisk(t)
	if err := d.buildTar(t.Context(), archive(t, entries...)); err != nil {
		t.Fatal(err)
	}
	d.check()
	return d
}

func (d disk) run(tool string, args ...string) string {
	d.t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		tool = "/sbin/" + tool // not on an ordinary user's PATH
	}
	cmd := exec.Command(tool, append(args, d.path)...)
	cmd.Env = []string{"TZ=GMT0"}
	out, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// check requires that e2fsck finds nothing to repair, and that the disk fills the file except for a trailer of one block.
func (d disk) check() {
	d.t.Helper()
	report := d.run("e2fsck", "-fn")
	if strings.Contains(report, "? no") {
		d.t.Fatalf("e2fsck:\n%s", report)
	}
	info, err := os.Stat(d.path)
	if err != nil {
		d.t.Fatal(err)
	}
	if info.Size()%4096 != 0 || !strings.HasSuffix(report, fmt.Sprintf("/%d blocks\n", info.Size()/4096-1)) {
		d.t.Fatalf("the file has %d bytes, but e2fsck says:\n%s", info.Size(), report)
	}
}

func (d disk) debugfs(request string) string {
	d.t.Helper()
	return d.run("debugfs", "-R", request)
}

// shows requires each phrase in debugfs's answer, whatever the spacing.
func (d disk) shows(request string, phrases ...string) {
	d.t.Helper()
	answer := d.debugfs(request)
	words := " " + strings.Join(strings.Fields(answer), " ") + " "
	for _, phrase := range phrases {
		if !strings.Contains(words, " "+phrase+" ") {
			d.t.Errorf("%s: no %q in:\n%s", request, phrase, answer)
		}
	}
}

func (d disk) holds(name, want string) {
	d.t.Helper()
	if got := d.debugfs("cat " + name); got != want {
		d.t.Errorf("%q holds %.80q, want %.80q", name, got, want)
	}
}

func (d disk) bytes() []byte {
	d.t.Helper()
	b, err := os.ReadFile(d.path)
	if err != nil {
		d.t.Fatal(err)
	}
	return b
}
