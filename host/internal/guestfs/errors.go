package guestfs

import (
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
)

// pathError wraps err in an *fs.PathError. It returns nil if err is nil.
func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: causeOf(err)}
}

// linkError wraps err in an *os.LinkError. It returns nil if err is nil.
func linkError(op, from, to string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: from, New: to, Err: causeOf(err)}
}

// causeOf converts the error of a file RPC. A refusal by the guest's kernel becomes a syscall.Errno.
func causeOf(err error) error {
	if errno := errkind.Errno(err); errno > 0 {
		return localErrno(errno)
	}
	return hosterr.FromRPC(err)
}

// localErrno converts a Linux error number to that of the system on which the client runs.
func localErrno(linux int32) syscall.Errno {
	if runtime.GOOS == "linux" {
		return syscall.Errno(linux)
	}
	if errno, ok := errnos[linux]; ok {
		return errno
	}
	return syscall.EIO
}

var errnos = map[int32]syscall.Errno{
	1: syscall.EPERM, 2: syscall.ENOENT, 6: syscall.ENXIO, 12: syscall.ENOMEM, 13: syscall.EACCES,
	16: syscall.EBUSY, 17: syscall.EEXIST, 18: syscall.EXDEV, 20: syscall.ENOTDIR, 21: syscall.EISDIR,
	22: syscall.EINVAL, 27: syscall.EFBIG, 28: syscall.ENOSPC, 29: syscall.ESPIPE, 30: syscall.EROFS,
	32: syscall.EPIPE, 36: syscall.ENAMETOOLONG, 39: syscall.ENOTEMPTY, 40: syscall.ELOOP, 95: syscall.EOPNOTSUPP,
	7: syscall.E2BIG, 34: syscall.ERANGE, 61: syscall.ENODATA,
}
