//go:build linux

// Treelist prints a line for each file under a directory, with all that an image must keep of it.
// Tests run it in a guest and on the host, and compare.
//
//	treelist [-exact | -gob] DIR
package main

import (
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"flag"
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

var (
	exact = flag.Bool("exact", false, "also print the times of directories, and where files have holes")
	asGob = flag.Bool("gob", false, "print a listing.Tree, which has the contents of files too")
)

func main() {
	flag.Parse()
	check(os.Chdir(flag.Arg(0)))
	if *asGob {
		check(gob.NewEncoder(os.Stdout).Encode(describeTree()))
		return
	}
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
		if *exact && info.IsDir() {
			fmt.Fprintf(&listing, " time=%d", stat.Mtim.Nano())
		} else if *exact && info.Mode().IsRegular() {
			fmt.Fprintf(&listing, " data=%d", dataBounds(name))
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

// dataBounds returns the offsets at which a file's runs of data start and end.
func dataBounds(name string) (bounds []int64) {
	file, err := os.Open(name)
	check(err)
	defer file.Close()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return bounds
		}
		check(err)
		end, err = file.Seek(start, unix.SEEK_HOLE)
		check(err)
		bounds = append(bounds, start, end)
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
