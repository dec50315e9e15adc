//go:build linux

package tenant

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// helper tells the init that it is ready, and then serves one request.
//
// A request means following the tenant's paths, which can block forever or lead through /proc/self. So a helper
// holds nothing but its socket.
func helper(control *os.File) error {
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	if err := wire.WriteOK(control); err != nil {
		return err
	}
	request, err := wire.Read(control, 1)
	if err != nil {
		return err
	}
	switch kind, args := request[0], request[1:]; {
	case kind == wire.RequestFiles && len(args) == 4:
		makeDir(args[1], args[2])
		return serveFiles(args[0], args[1], args[3] == "true", control)
	case kind == wire.RequestTrust && len(args) == 1:
		err = trust(args[0])
	case kind == wire.RequestTrustJava && len(args) == 2:
		err = trustInRunningJava(args[0], args[1])
	default:
		err = errors.New("unknown request")
	}
	if err != nil {
		return err
	}
	return wire.WriteOK(control)
}

// makeDir creates a working directory and its parents, if they are missing. What it creates belongs to owner,
// or to root if there is no such user. A failure shows when the directory is used.
func makeDir(dir, owner string) {
	if dir == "/" || exists(dir) {
		return
	}
	makeDir(path.Dir(dir), owner)
	if unix.Mkdir(dir, 0o755) != nil {
		return
	}
	if who, err := lookUpUser(owner); err == nil {
		_ = unix.Lchown(dir, who.uid, who.gid)
	}
}

func exists(file string) bool { return unix.Access(file, unix.F_OK) == nil }
