//go:build !quick

package rootfs_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	xattr = "SCHILY.xattr."

	// user::rw- user:1000:r-- group::r-- mask::r-- other::---, as getxattr gives it and as debugfs shows it on disk.
	binaryACL = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xe8\x03\x00\x00" +
		"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	storedACL = "01 00 00 00 01 00 06 00 02 00 04 00 e8 03 00 00 04 00 04 00 10 00 04 00 20 00 00 00"
)

// everyKind holds each kind of entry and attribute.
func everyKind() []entry {
	setuid, private := file("s", "setuid"), dir("h", 0o700)
	setuid.Mode = 0o4755
	private.Uid, private.Gid = 1234, 1<<20+5678
	return []entry{
		{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "skipped"}}},
		setuid,
		hardLink("h/again", "./s"),
		private,
		dir("./", 0o1775),
		file("empty", ""),
		symlink("inline", strings.Repeat("i", 59)),
		symlink("spilled", strings.Repeat("s", 60)).with(xattr+"trusted.big", strings.Repeat("v", 200)),
		device("dev/null", tar.TypeChar, 1, 3),
		device("dev/wide", tar.TypeBlock, 4095, 1<<20-1),
		device("dev/fifo", tar.TypeFifo, 0, 0),
		file("caf\xe9", "latin-1"),
		file("ping", "").with(xattr+"security.capability", "\x01\x00\x00\x02\x00\x20"+strings.Repeat("\x00", 14)),
		file("many", "").with(
			xattr+"user.b", strings.Repeat("b", 101), xattr+"user.aa", "2",
			xattr+"security.z", "3", xattr+"security.é", "hashed unsigned", xattr+"com.apple.quarantine", "4"),
		file("acl-binary", "").with(xattr+"system.posix_acl_access", binaryACL),
		file("acl-gnu", "").with("SCHILY.acl.access", "user::rw-\nuser:1000:r--\ngroup::r--\nmask::r--\nother::---\n"),
		dir("acl-bsd", 0o755).with("SCHILY.acl.default", "user::rw-,group::r--,other::---,user:agent:r--:1000,mask::r--"),
	}
}

func TestKeepsEveryKindOfEntry(t *testing.T) {
	d := build(t, everyKind()...)
	d.shows("stat /", "Mode: 01775")
	d.shows("stat s", "Mode: 04755", "User: 0 Group: 0", "Links: 2")
	d.shows("stat h", "Mode: 0700", "User: 1234 Group: 1054254")
	d.holds("h/again", "setuid")
	d.shows("stat empty", "Type: regular", "Size: 0")
	d.shows("stat inline", `dest: "`+strings.Repeat("i", 59)+`"`)
	d.holds("spilled", strings.Repeat("s", 60))
	d.shows("stat dev", "Type: directory Mode: 0755", "User: 0 Group: 0")
	d.shows("stat dev/null", "Type: character special", "number: 01:03")
	d.shows("stat dev/wide", "Type: block special", "number: 4095:1048575")
	d.shows("stat dev/fifo", "Type: FIFO")
	d.holds("caf\xe9", "latin-1")
	d.shows("ea_list ping", "security.capability (20) = 01 00 00 02 00 20 00")
	d.shows("ea_list many", `attributes: user.b (101) user.aa (1) = "2" security.z (1) = "3"`) // the kernel's order
	d.shows("ea_get -r acl-binary system.posix_acl_access", storedACL)
	d.shows("ea_get -r acl-gnu system.posix_acl_access", storedACL)
	d.shows("ea_get -r acl-bsd system.posix_acl_default", storedACL)
}

func TestSameTarGivesSameBytes(t *testing.T) {
	if !bytes.Equal(build(t, everyKind()...).bytes(), build(t, everyKind()...).bytes()) {
		t.Error("two builds differ")
	}
}

func TestEmptyTar(t *testing.T) {
	build(t).shows("stat /", "Type: directory Mode: 0755", "Links: 2")
}

func TestTimes(t *testing.T) {
	for when, want := range map[time.Time]string{
		time.Unix(1, 5):      "0x00000001:00000014",
		time.Unix(-1, 0):     "0xffffffff:00000000",
		time.Unix(1<<31, 0):  "0x80000000:00000001",
		time.Unix(1<<40, 0):  "0x7fffffff:00000002",
		time.Unix(-1<<40, 0): "0x80000000:00000000",
	} {
		f := file("f", "")
		f.ModTime, f.Format = when, tar.FormatPAX
		build(t, f).shows("stat f", "mtime: "+want)
	}
}

func TestLongNames(t *testing.T) {
	name := strings.Repeat(strings.Repeat("d", 255)+"/", 15) + strings.Repeat("f", 255)
	d := build(t, file(name, "deep"), symlink("link", name))
	d.holds(name, "deep")
	d.holds("link", name)
}

func TestLaterEntryReplacesEarlier(t *testing.T) {
	d := build(t,
		file("a", "old"), hardLink("b", "a"), file("a", "new"), hardLink("c", "b"), hardLink("c", "c"),
		file("was-dir/secret", "erased content"), file("was-dir", "file"),
		file("was-file", "erased content"), dir("was-file", 0o711),
	)
	d.holds("a", "new")
	d.holds("b", "old")
	d.holds("c", "old")
	d.holds("was-dir", "file")
	d.shows("stat was-file", "Type: directory")
	if bytes.Contains(d.bytes(), []byte("erased content")) {
		t.Error("a replaced file's content is still on the disk")
	}
}

func TestSymlinkedParentsStayInside(t *testing.T) {
	d := build(t,
		symlink("lib", "usr/lib"), file("lib/a", "relative"),
		symlink("usr/abs", "/etc"), file("usr/abs/b", "absolute"),
		symlink("usr/up", "../../../etc"), file("/usr/up/c", "clamped"),
	)
	d.holds("usr/lib/a", "relative")
	d.holds("etc/b", "absolute")
	d.holds("etc/c", "clamped")
}

func TestMoreInodesThanOneGroupHolds(t *testing.T) {
	var entries []entry
	for i := range 33_000 {
		entries = append(entries, file(fmt.Sprint("d/", i), ""))
	}
	d := build(t, append(entries, file("d/last/f", "found"))...)
	d.holds("d/last/f", "found")
}

// The file is too long for the extents that fit in an inode, and comes from GNU tar as a sparse one.
func TestLargeSparseFile(t *testing.T) {
	const hole = 512 << 20
	source := t.TempDir()
	f, err := os.Create(filepath.Join(source, "big"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteAt([]byte("end"), hole); err != nil {
		t.Fatal(err)
	}
	sparse, err := exec.Command("tar", "-C", source, "-cSf", "-", "big").Output()
	if err != nil {
		t.Fatal(err)
	}
	d := newDisk(t)
	if err := d.buildTar(t.Context(), sparse); err != nil {
		t.Fatal(err)
	}
	d.check()
	d.shows("block_dump -f big 131072", "656e 6400")
}
