//go:build linux

package tenant

import (
	"time"

	"golang.org/x/sys/unix"
)

// cachedRoot is root's account as this helper found it while it waited for a request, or nil.
var cachedRoot *cachedAccount

// A cachedAccount is an account, and the versions of the files that it was read from.
type cachedAccount struct {
	account       account
	passwd, group version
}

// cacheRoot looks up root ahead of need. That saves most calls two file reads and some page faults.
func cacheRoot() {
	// File times are coarse, so a file that has just changed could change again and keep its time. Such a
	// file is not cached.
	settled := time.Now().Add(-time.Second).UnixNano()
	passwd, group := versionOf(passwdFile), versionOf(groupFile)
	root, err := lookUpUser("root")
	found := err == nil && root.home != "/" // the home is "/" if /etc/passwd could not be read
	if found && max(passwd.changed, group.changed) < settled {
		cachedRoot = &cachedAccount{root, passwd, group}
	}
}

func (c *cachedAccount) isCurrent() bool {
	return c != nil && c.passwd == versionOf(passwdFile) && c.group == versionOf(groupFile)
}

// A version identifies one state of a file. A missing file has the zero version.
type version struct {
	device, inode uint64
	changed       int64
}

func versionOf(path string) version {
	var info unix.Stat_t
	_ = unix.Stat(path, &info)
	return version{info.Dev, info.Ino, info.Ctim.Nano()}
}
