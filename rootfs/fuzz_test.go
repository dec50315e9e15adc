//go:build !quick

package rootfs_test

import (
	"archive/tar"
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A fuzzedEntry is the part of a tar that FuzzBuild varies.
type fuzzedEntry struct {
	kind                     byte
	name, target, key, value string
}

// trickySeeds are valid, although they go through links or replace other entries.
var trickySeeds = []fuzzedEntry{
	{tar.TypeLink, "d/l", "l/f", xattr + "user.a", "value"},
	{tar.TypeSymlink, "l/up", "../..", xattr + "system.posix_acl_access", binaryACL},
	{tar.TypeDir, "d/f/", "", "SCHILY.acl.default", "user::rwx,user:a:r--:1,group::r-x,mask::r-x,other::---"},
}

var (
	// ordinaryName matches short paths outside d and l, where FuzzBuild puts its other entries.
	ordinaryName = regexp.MustCompile(`^[a-ce-km-z]\w{0,30}(/\w{1,30}){0,4}$`)
	ordinaryKey  = regexp.MustCompile(`^SCHILY\.xattr\.user\.\w{1,30}$`)

	// debugfsTypes has the word by which debugfs reports each ordinary kind of entry.
	debugfsTypes = map[byte]string{tar.TypeReg: "regular", tar.TypeDir: "directory", tar.TypeFifo: "FIFO"}
)

// isOrdinary reports whether Build has no possible reason to refuse e.
func (e fuzzedEntry) isOrdinary() bool {
	return debugfsTypes[e.kind] != "" && ordinaryName.MatchString(e.name) && ordinaryKey.MatchString(e.key) &&
		len(e.value) <= 1024 && len(e.target) <= 1024
}

// FuzzBuild requires that Build accepts an ordinary entry and stores it, that it refuses a path outside the root,
// and that whatever it accepts makes a sound disk. It varies an entry rather than the tar's bytes, because few
// changes to those would pass the tar's checksums.
func FuzzBuild(f *testing.F) {
	for _, e := range trickySeeds {
		f.Add(e.kind, e.name, e.target, e.key, e.value)
	}
	f.Add(byte(tar.TypeReg), "a/b", "", xattr+"user.a", "value")
	f.Add(byte(tar.TypeReg), "a/../../b", "", xattr+"user.a", "value")
	f.Fuzz(func(t *testing.T, kind byte, name, target, key, value string) {
		e := fuzzedEntry{kind, name, target, key, value}
		valid := e.isOrdinary() || slices.Contains(trickySeeds, e)
		fuzzed := entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}.with(key, value)
		if tar.NewWriter(new(bytes.Buffer)).WriteHeader(&fuzzed.Header) != nil {
			return // no tar can hold this entry
		}
		d := newDisk(t)
		err := d.buildTar(t.Context(), archive(t, file("d/f", "content"), symlink("l", "d"), fuzzed, file("l/up/g", "after")))
		if err != nil {
			if valid {
				t.Fatalf("a valid entry was refused: %v", err)
			}
			return
		}
		if debugfsTypes[kind] != "" && strings.HasPrefix(path.Clean(name), "../") {
			t.Fatalf("the path %q was accepted", name)
		}
		d.check()
		if e.isOrdinary() {
			d.shows("stat "+name, "Type: "+debugfsTypes[kind])
			d.holds("d/f", "content")
			d.holds("d/up/g", "after")
		}
	})
}
