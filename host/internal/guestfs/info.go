package guestfs

import (
	"io/fs"
	"path"
	"time"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An Owner is what the Sys method of a guest file's [fs.FileInfo] returns. It is the same type as host.FileOwner.
type Owner = struct{ UID, GID int }

type fileInfo struct {
	name     string
	mode     fs.FileMode
	size     int64
	modified time.Time
	owner    Owner
	inode    uint64
}

func newFileInfo(name string, info *pb.FileInfo) *fileInfo {
	return &fileInfo{
		name:     name,
		mode:     FileMode(info.GetMode()),
		size:     max(info.GetSize(), 0),
		modified: info.GetModified().AsTime().Local(),
		owner:    Owner{UID: int(info.GetUid()), GID: int(info.GetGid())},
		inode:    info.GetInode(),
	}
}

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.size }
func (i *fileInfo) Mode() fs.FileMode  { return i.mode }
func (i *fileInfo) ModTime() time.Time { return i.modified }
func (i *fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i *fileInfo) Sys() any           { return i.owner }
func (i *fileInfo) String() string     { return fs.FormatFileInfo(i) }

// SameFile reports whether a and b describe one unchanged file of a guest. A guest doesn't report a file's device, so
// the modification time tells apart the inodes of different file systems.
func SameFile(a, b fs.FileInfo) bool {
	x, _ := a.(*fileInfo)
	y, _ := b.(*fileInfo)
	return x != nil && y != nil && x.inode == y.inode && x.modified.Equal(y.modified)
}

type dirEntry struct {
	info  *fileInfo
	dir   string
	errno int32 // if not zero, lstat failed, and info has only a name and a type
}

func newDirEntry(dir string, entry *pb.FileEntry) *dirEntry {
	return &dirEntry{info: newFileInfo(string(entry.GetName()), entry.GetInfo()), dir: dir, errno: entry.GetErrno()}
}

func (e *dirEntry) Name() string      { return e.info.name }
func (e *dirEntry) IsDir() bool       { return e.info.IsDir() }
func (e *dirEntry) Type() fs.FileMode { return e.info.mode.Type() }
func (e *dirEntry) String() string    { return fs.FormatDirEntry(e) }

func (e *dirEntry) Info() (fs.FileInfo, error) {
	if e.errno > 0 {
		return nil, pathError("lstat", path.Join(e.dir, e.info.name), localErrno(e.errno))
	}
	return e.info, nil
}

// Linux's mode bits, other than the permissions.
var (
	fileTypes = map[uint32]fs.FileMode{
		0o010000: fs.ModeNamedPipe, 0o020000: fs.ModeDevice | fs.ModeCharDevice, 0o040000: fs.ModeDir,
		0o060000: fs.ModeDevice, 0o100000: 0, 0o120000: fs.ModeSymlink, 0o140000: fs.ModeSocket,
	}
	specialBits = map[uint32]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}
)

// FileMode converts the st_mode of Linux. A type that Linux does not have becomes [fs.ModeIrregular].
func FileMode(linux uint32) fs.FileMode {
	mode, known := fileTypes[linux&0o170000]
	if !known {
		mode = fs.ModeIrregular
	}
	for bit, flag := range specialBits {
		if linux&bit != 0 {
			mode |= flag
		}
	}
	return mode | fs.FileMode(linux).Perm()
}

func linuxMode(mode fs.FileMode) uint32 {
	linux := uint32(mode.Perm())
	for bit, flag := range specialBits {
		if mode&flag != 0 {
			linux |= bit
		}
	}
	return linux
}
