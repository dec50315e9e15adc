//go:build linux

package software

import (
	"archive/tar"
	"regexp"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// bareImage is quick to build, because it borrows its programs from a tool disk.
var bareImage = []fixture.Entry{
	{Header: tar.Header{Name: "usr", Typeflag: tar.TypeSymlink, Linkname: "debian/usr"}},
	{Header: tar.Header{Name: "lib", Typeflag: tar.TypeSymlink, Linkname: "usr/lib"}},
	{Header: tar.Header{Name: "lib64", Typeflag: tar.TypeSymlink, Linkname: "usr/lib64"}},
	{Header: tar.Header{Name: "etc/hostname", Mode: 0o644}, Content: "builder\n"},
	{Header: tar.Header{Name: "etc/mtab", Mode: 0o644}, Content: "/dev/builder / ext4 rw 0 0\n"},
	{Header: tar.Header{Name: "var/lib/dbus/machine-id", Mode: 0o444}, Content: "0123456789abcdef0123456789abcdef\n"},
	{Header: tar.Header{Name: "run/mydb/", Mode: 0o2750, Uid: 1000, Gid: 1001}},
	{Header: tar.Header{Name: "run/mydb/conf", Mode: 0o640, Uid: 1000, Gid: 1001}, Content: "from the image"},
	{Header: tar.Header{Name: "run/lock/mydb/", Mode: 0o700, Uid: 1000}},
	{Header: tar.Header{Name: "run/db", Typeflag: tar.TypeSymlink, Linkname: "mydb", Uid: 1000}},
	{Header: tar.Header{Name: "run/waxvm/planted", Mode: 0o644}, Content: "not the operator's"},
	{Header: tar.Header{Name: "far/", Mode: 0o700, Uid: 1 << 30, Gid: 1 << 31}},
	{Header: tar.Header{Name: "far/off", Mode: 0o600, Uid: 1<<32 - 4, Gid: 1<<32 - 2}, Content: "far off "},
}

func TestImageBecomesAMachine(t *testing.T) {
	rig.AddImageOf(t, rig.SharedHost(t), "bare", bareImage)
	spec := host.Spec{Image: "bare", Memory: rig.MinMemory, Tools: []host.ToolDisk{{Image: "tools", Path: "/debian"}}}
	s := rig.NewSession(t, rig.SharedHost(t), spec)

	t.Run("run", func(t *testing.T) { checkRun(t, s) })
	t.Run("large IDs", func(t *testing.T) {
		rig.WantOutput(t, s, "stat -c %u:%g /far /far/off && echo too >>/far/off && mv /far/off /moved && rmdir /far",
			"1073741824:2147483648\n4294967292:4294967294\n")
	})
	t.Run("mtab", func(t *testing.T) { rig.WantOutput(t, s, "cmp /etc/mtab /proc/mounts", "") })

	const listInodes = "stat -c %i /etc /var/lib /made /moved"
	inodes := rig.Output(t, rig.Script(t, s, "mkdir /made; "+listInodes))
	id := identityOf(t, s)
	fork := rig.Fork(t, rig.SharedHost(t), s, rig.WithMemory, 1)[0]
	if identityOf(t, fork) == id {
		t.Error("a fork has its source's machine ID")
	}
	rig.Sleep(t, s)
	if now := identityOf(t, s); now != id {
		t.Errorf("after a sleep, the machine ID is %q, want %q", now, id)
	}
	rig.WantOutput(t, s, listInodes, inodes)
	t.Run("run after a sleep", func(t *testing.T) { checkRun(t, s) })
	rig.WantOutput(t, s, "stat -c %u:%g /moved; cat /moved", "4294967292:4294967294\nfar off too\n")
}

// checkRun checks that /run is as the image has it, and leaves a file there.
func checkRun(t *testing.T, s *host.Session) {
	rig.WantOutput(t, s, "cd /run; stat -c '%n %u:%g %a' db lock lock/* mydb mydb/*; cat db/conf; ! test -e waxvm/planted", `db 1000:0 777
lock 0:0 1777
lock/mydb 1000:0 700
mydb 1000:1001 2750
mydb/conf 1000:1001 640
from the image`)
	touch := s.Command(rig.Context(t), "touch", "/run/mydb/pid")
	touch.User = "1000"
	rig.Output(t, touch)
}

// identityOf checks that a guest's files agree on who it is, and returns its machine ID.
func identityOf(t *testing.T, s *host.Session) string {
	t.Helper()
	got := rig.Output(t, rig.Script(t, s, "hostname; cat /etc/hostname /etc/machine-id /var/lib/dbus/machine-id"))
	id := regexp.MustCompile(`[0-9a-f]{32}\n`).FindString(got)
	if name := s.Name() + "\n"; id == "" || got != name+name+id+id {
		t.Errorf("%s has the hostnames and machine IDs %q", s.Name(), got)
	}
	return id
}
