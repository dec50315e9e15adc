//go:build linux

package tenant

import (
	"time"

	"golang.org/x/sys/unix"
)

// lastUser is the account that lookUpUser has found last. It saves most calls two file reads.
var lastUser *cachedAccount

// A cachedAccount is an account, and the versions of the files that it was read from.
type cachedAccount struct {
	spec          string
	passwd, group version
	account       account
}

// lookUpUser is readUser with a cache.
func lookUpUser(spec string) (account, error) {
	passwd, group := versionOf(passwdFile), versionOf(groupFile)
	if c := lastUser; c != nil && c.spec == spec && c.passwd == passwd && c.group == group {
		return c.account, nil
	}
	// File times are coarse, so a file that has just changed could change again and keep its time. Such a
	// file is not cached.
	settled := time.Now().Add(-time.Second).UnixNano()
	who, err := readUser(spec)
	found := err == nil && who.home != "/" // the home is "/" if /etc/passwd could not be read
	if found && max(passwd.changed, group.changed) < settled {
		lastUser = &cachedAccount{spec, passwd, group, who}
	}
	return who, err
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
