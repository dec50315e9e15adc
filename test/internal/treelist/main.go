//go:build linux

// Treelist prints a line for each file under a directory, with all that an image must keep of it.
// Tests run it in a guest and on the host, and compare.
package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func main() {
	check(os.Chdir(os.Args[1]))
	var listing strings.Builder
	firstNames := map[uint64]string{}
	check(filepath.Walk(".", func(name string, info fs.FileInfo, err error) error {
		check(err)
		stat := info.Sys().(*syscall.Stat_t)
		fmt.Fprintf(&listing, "%q %v %d:%d %q", name, info.Mode(), stat.Uid, stat.Gid, xattrs(name))
		if !info.IsDir() {
			if firstNames[stat.Ino] == "" {
				firstNames[stat.Ino] = name
			}
			fmt.Fprintf(&listing, " time=%d links=%d first=%q %q", stat.Mtim.Nano(), stat.Nlink, firstNames[stat.Ino], content(name, info))
		}
		return listing.WriteByte('\n')
	}))
	fmt.Print(listing.String())
}

func content(name string, info fs.FileInfo) string {
	switch info.Mode().Type() {
	case 0:
		data, err := os.ReadFile(name)
		check(err)
		return fmt.Sprintf("%x", sha256.Sum256(data))
	case fs.ModeSymlink:
		target, err := os.Readlink(name)
		check(err)
		return target
	default:
		return ""
	}
}

func xattrs(name string) (pairs []string) {
	buffer := make([]byte, 4096)
	size, err := unix.Llistxattr(name, buffer)
	check(err)
	for key := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		size, err := unix.Lgetxattr(name, key, buffer)
		check(err)
		if key != "security.selinux" { // the host's own
			pairs = append(pairs, key+"="+string(buffer[:size]))
		}
	}
	slices.Sort(pairs)
	return pairs
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
