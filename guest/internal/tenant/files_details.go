//go:build linux

package tenant

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These equal the limits of the same names in package protocol, which is too heavy for a helper to import.
const (
	maxUserName = 256
	maxXattrs   = 128 << 10
)

// An inspector finds the details of the files in one request.
type inspector struct {
	users, groups map[int64]string
	buffer        []byte // at least maxXattr bytes
}

func newInspector(buffer []byte) *inspector {
	passwd, _ := readSmallFile(passwdFile) // without these files, no ID has a name
	groups, _ := readSmallFile(groupFile)
	return &inspector{namesByID(string(passwd)), namesByID(string(groups)), buffer[:maxXattr]}
}

// namesByID parses /etc/passwd or /etc/group, whose lines both start with NAME:PASSWORD:ID. The first name for an ID wins.
func namesByID(text string) map[int64]string {
	names := map[int64]string{}
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 4)
		if len(fields) < 3 || fields[0] == "" || fields[0][0] == '#' || len(fields[0]) > maxUserName {
			continue
		}
		if id, err := strconv.ParseUint(fields[2], 10, 32); err == nil && names[int64(id)] == "" {
			names[int64(id)] = fields[0]
		}
	}
	return names
}

// details describes the file at path, which lstat has described as info. It leaves out what it can't read.
func (i *inspector) details(path string, info wire.FileInfo) wire.FileDetails {
	if info.Errno != 0 {
		return wire.FileDetails{}
	}
	details := wire.FileDetails{Owner: i.users[info.UID], Group: i.groups[info.GID]}
	switch info.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		details.Target, _ = os.Readlink(path)
		if target, err := statAt(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC); err == nil {
			details.TargetMode = target.Mode
		}
	case unix.S_IFREG, unix.S_IFDIR: // Linux allows user attributes on nothing else
		details.Xattrs = i.userXattrs(path)
	}
	return details
}

// userXattrs returns as many of a file's extended attributes in the user namespace as fit in maxXattrs.
func (i *inspector) userXattrs(path string) (xattrs []wire.Xattr) {
	size, err := unix.Llistxattr(path, i.buffer)
	if err != nil {
		return nil
	}
	room := maxXattrs
	for name := range strings.SplitSeq(string(i.buffer[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") {
			continue
		}
		if size, err := unix.Lgetxattr(path, name, i.buffer); err == nil && len(name)+size <= room {
			xattrs = append(xattrs, wire.Xattr{Name: name, Value: string(i.buffer[:size])})
			room -= len(name) + size
		}
	}
	return xattrs
}
