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
	dir     string // where relative paths start
	who     account
	buffer  []byte

	results, scratch []byte // for batches; nil until the first
}

// serveFiles serves requests until the init closes the socket. Relative paths start at dir.
func serveFiles(user, dir string, privileged bool, control *os.File) error {
	who, err := lookUpUser(user)
	if err == nil && privileged {
		err = who.createFilesAs()
	} else if err == nil {
		err = who.switchTo()
	}
	if err != nil {
		return toFailure(wire.StepUser, err)
	}
	debug.SetGCPercent(50) // other helpers are too short-lived to need the collector
	s := &fileServer{control: control, user: user, dir: dir, who: who, buffer: make([]byte, wire.MaxWrite)}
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
		if err == nil && r.Has(wire.Details) {
			return []string{info.Field(), newInspector(s.buffer).details(r.Path, info).Field()}, nil
		}
		return []string{info.Field()}, err
	case wire.FileReadLink:
		target, err := os.Readlink(r.Path)
		return []string{target}, err
	case wire.FileList:
		return nil, s.list(r)
	case wire.FileWatch:
		return nil, s.watch(r)
	case wire.FileStatFS:
		space, err := diskSpace(r.Path)
		return []string{space.Field()}, err
	case wire.FileUser:
		who, err := lookUpUser(s.user) // the home may have changed since the helper started
		return []string{wire.User{Name: who.name, Home: who.home, UID: int64(who.uid), GID: int64(who.gid)}.Field()}, err
	case wire.FileRead:
		return nil, s.read(r)
	case wire.FileWrite:
		return nil, s.write(r)
	case wire.FileBatch:
		return nil, s.batch()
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

func diskSpace(path string) (wire.DiskSpace, error) {
	var s unix.Statfs_t
	err := unix.Statfs(path, &s)
	return wire.DiskSpace{
		Total: int64(s.Blocks) * s.Frsize, Used: int64(s.Blocks-s.Bfree) * s.Frsize, Available: int64(s.Bavail) * s.Frsize,
	}, err
}

var unixTypes = map[fs.FileMode]int64{
	0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK, fs.ModeNamedPipe: unix.S_IFIFO,
	fs.ModeSocket: unix.S_IFSOCK, fs.ModeDevice: unix.S_IFBLK, fs.ModeDevice | fs.ModeCharDevice: unix.S_IFCHR,
}

func (s *fileServer) list(r *wire.FileRequest) error {
	var inspect *inspector
	if r.Has(wire.Details) {
		inspect = newInspector(s.buffer)
	}
	replies := pager{to: s.control}
	err := forEachEntry(r.Path, func(info wire.FileInfo) error {
		if inspect != nil {
			return replies.add(info.Field(), inspect.details(r.Path+"/"+info.Name, info).Field())
		}
		return replies.add(info.Field())
	})
	if err != nil {
		return err
	}
	return replies.flush()
}

// forEachEntry describes each entry of a directory to visit, until that fails.
func forEachEntry(path string, visit func(wire.FileInfo) error) error {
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
		for _, entry := range entries {
			// With cached attributes, a hung mount does not hang the listing of its parent directory.
			info, err := statAt(fd, entry.Name(), unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC)
			if errors.Is(err, unix.ENOENT) {
				continue
			}
			if errno, failed := errors.AsType[unix.Errno](err); failed {
				info = wire.FileInfo{Mode: unixTypes[entry.Type()], Errno: int64(errno)}
			}
			info.Name = entry.Name()
			if err := visit(info); err != nil {
				return err
			}
		}
	}
}

// A pager gathers many results into few replies.
type pager struct {
	to   io.Writer
	page []string
	size int
}

// add adds results that stay together in one reply. It sends the reply if that is full.
func (p *pager) add(results ...string) error {
	const fullPage = 64 << 10
	p.page = append(p.page, results...)
	for _, result := range results {
		p.size += len(result)
	}
	if p.size < fullPage {
		return nil
	}
	return p.flush()
}

// flush sends the results that are waiting, if there are any.
func (p *pager) flush() error {
	if len(p.page) == 0 {
		return nil
	}
	err := wire.WriteOK(p.to, p.page...)
	p.page, p.size = nil, 0
	return err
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
