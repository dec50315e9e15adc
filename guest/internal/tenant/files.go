//go:build linux

package tenant

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A fileServer is a helper that serves file operations. Only its locked thread has the user's IDs, so it
// must start no goroutine. It uses only its socket to talk to the init, since a socket can't be opened
// through a path in /proc.
type fileServer struct {
	control *os.File
	user    string
	who     account
	buffer  []byte
}

// serveFiles serves requests until the init closes the socket. Relative paths start at dir.
func serveFiles(user, dir string, control *os.File) error {
	who, err := lookUpUser(user)
	if err == nil {
		err = who.switchTo()
	}
	if err != nil {
		return toFailure(wire.StepUser, err)
	}
	debug.SetGCPercent(50) // other helpers are too short-lived to need the collector
	s := &fileServer{control, user, who, make([]byte, wire.MaxWrite)}
	if err := wire.WriteOK(control); err != nil {
		return err
	}
	for {
		request, err := wire.ReadFileRequest(control)
		if err != nil {
			return err
		}
		request.StartAt(dir)
		results, failed := s.serve(request)
		switch {
		case failed == nil:
			err = wire.WriteOK(control, results...)
		case request.Op == wire.FileWrite:
			return failed // more data may be on its way, and must not be read as a request
		default:
			err = wire.WriteFailure(control, toFailure("", failed))
		}
		if err != nil {
			return err
		}
	}
}

func (s *fileServer) serve(r *wire.FileRequest) ([]string, error) {
	switch r.Op {
	case wire.FilePing:
		return nil, s.checkUser()
	case wire.FileStat:
		info, err := stat(r)
		return []string{info.Field()}, err
	case wire.FileReadLink:
		target, err := os.Readlink(r.Path)
		return []string{target}, err
	case wire.FileList:
		return nil, s.list(r.Path)
	case wire.FileRead:
		return nil, s.read(r)
	case wire.FileWrite:
		return nil, s.write(r)
	default:
		return nil, change(r)
	}
}

// checkUser fails if the user's IDs or groups have changed since the helper started. The default user is
// root, whose groups don't affect its access.
func (s *fileServer) checkUser() error {
	if s.user == "" {
		return nil
	}
	now, err := lookUpUser(s.user)
	if err != nil || now.uid != s.who.uid || now.gid != s.who.gid || !slices.Equal(now.groups, s.who.groups) {
		return errors.New("the user has changed")
	}
	return nil
}

func stat(r *wire.FileRequest) (wire.FileInfo, error) {
	if r.Has(wire.Readable) {
		if err := unix.Access(r.Path, unix.R_OK); err != nil {
			return wire.FileInfo{}, err
		}
	}
	if r.Has(wire.NoFollow) {
		return statAt(unix.AT_FDCWD, r.Path, unix.AT_SYMLINK_NOFOLLOW)
	}
	return statAt(unix.AT_FDCWD, r.Path, 0)
}

func statAt(dir int, path string, flags int) (wire.FileInfo, error) {
	var s unix.Statx_t
	err := unix.Statx(dir, path, flags, unix.STATX_BASIC_STATS, &s)
	return wire.FileInfo{
		Mode: int64(s.Mode), UID: int64(s.Uid), GID: int64(s.Gid), Inode: int64(s.Ino),
		Size: int64(s.Size), Seconds: s.Mtime.Sec, Nanos: int64(s.Mtime.Nsec),
	}, err
}

var unixTypes = map[fs.FileMode]int64{
	0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK, fs.ModeNamedPipe: unix.S_IFIFO,
	fs.ModeSocket: unix.S_IFSOCK, fs.ModeDevice: unix.S_IFBLK, fs.ModeDevice | fs.ModeCharDevice: unix.S_IFCHR,
}

func (s *fileServer) list(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	fd := int(dir.Fd())
	for {
		entries, err := dir.ReadDir(512)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var page []string
		for _, entry := range entries {
			// With cached attributes, a hung mount does not hang the listing of its parent directory.
			info, err := statAt(fd, entry.Name(), unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC)
			if errno, failed := errors.AsType[unix.Errno](err); failed {
				info = wire.FileInfo{Mode: unixTypes[entry.Type()], Errno: int64(errno)}
			}
			info.Name = entry.Name()
			if !errors.Is(err, unix.ENOENT) {
				page = append(page, info.Field())
			}
		}
		if len(page) > 0 {
			if err := wire.WriteOK(s.control, page...); err != nil {
				return err
			}
		}
	}
}

func (s *fileServer) read(r *wire.FileRequest) error {
	fd, err := unix.Open(r.Path, unix.O_RDONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), r.Path)
	defer file.Close()
	info, err := statAt(fd, "", unix.AT_EMPTY_PATH)
	if err == nil && r.Offset != 0 {
		_, err = file.Seek(r.Offset, io.SeekStart)
	}
	if err == nil {
		err = wire.WriteOK(s.control, info.Field())
	}
	var source io.Reader = file
	if r.Length > 0 {
		source = io.LimitReader(file, r.Length)
	}
	for err == nil {
		var n int
		n, err = source.Read(s.buffer[:wire.MaxRead])
		if n > 0 {
			err = wire.WriteData(s.control, s.buffer[:n])
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
