//go:build linux

package tenant

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

const (
	aclXattr        = "system.posix_acl_access"
	capabilityXattr = "security.capability"
	maxXattr        = 64 << 10 // Linux's limit, for a value and for a list of names
)

// changeXattr sets or removes an extended attribute. It then syncs the file, unless the request says not to.
func changeXattr(r *wire.FileRequest) (err error) {
	if r.Op == wire.FileSetXattr {
		err = unix.Setxattr(r.Path, r.Attr, []byte(r.Value), 0)
	} else {
		err = unix.Removexattr(r.Path, r.Attr)
	}
	if err != nil || r.Has(wire.NoSync) {
		return err
	}
	return flush(r.Path, unix.Fsync)
}

// copyXattrs gives a new file the ACL and the other extended attributes of the file at path, which it will replace.
// File capabilities are left out, since Linux drops them from any file that is written.
func copyXattrs(fd int, path string) error {
	// The new file may have inherited an ACL from its directory. If this fails, it has no ACL.
	_ = unix.Fremovexattr(fd, aclXattr)
	if size, err := unix.Listxattr(path, nil); err != nil || size == 0 {
		return ignoreNoXattr(err)
	}
	buffer := make([]byte, maxXattr)
	size, err := unix.Listxattr(path, buffer)
	if err != nil {
		return ignoreNoXattr(err)
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if name == "" || name == capabilityXattr {
			continue
		}
		if size, err = unix.Getxattr(path, name, buffer); err == nil {
			err = unix.Fsetxattr(fd, name, buffer[:size], 0)
		}
		if err := ignoreNoXattr(err); err != nil {
			return err
		}
	}
	return nil
}

// ignoreNoXattr drops the errors that only mean that there is nothing to copy.
func ignoreNoXattr(err error) error {
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOENT) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
