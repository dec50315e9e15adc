//go:build linux

package main

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/treelist/listing"
)

// describeTree describes the working directory.
func describeTree() listing.Tree {
	tree := listing.Tree{}
	firstNames := map[uint64]string{}
	check(filepath.Walk(".", func(name string, info fs.FileInfo, err error) error {
		check(err)
		var stat unix.Statx_t
		check(unix.Statx(unix.AT_FDCWD, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat))
		file := listing.File{
			Mode: info.Mode(), UID: int(stat.Uid), GID: int(stat.Gid), Xattrs: xattrs(name), Modified: info.ModTime().UnixNano(),
			Inode: stat.Ino, Born: stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec),
		}
		if !info.IsDir() {
			firstNames[stat.Ino] = cmp.Or(firstNames[stat.Ino], name)
			file.Links, file.FirstName = int(stat.Nlink), firstNames[stat.Ino]
		}
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(name)
			check(err)
			file.Content = string(data)
		} else {
			file.Content = content(name, info)
		}
		tree[name] = file
		return nil
	}))
	return tree
}
