//go:build linux

package tenant

import (
	"time"

	"golang.org/x/sys/unix"
)

// ahead is root's account as a helper found it while it had nothing to do, or nil.
var ahead *foundAhead

type foundAhead struct {
	root          account
	passwd, group version
}

// lookUpRootAhead takes the reading of two files, and the page faults of its first run, out of most calls.
func lookUpRootAhead() {
	// Clocks are coarse, so a file that has just changed can do so again and keep its time.
	settled := time.Now().Add(-time.Second).UnixNano()
	passwd, group := versionOf(passwdFile), versionOf(groupFile)
	root, err := lookUpUser("root")
	found := err == nil && root.home != "/" // which is what a file that could not be read gives
	if found && max(passwd.changed, group.changed) < settled {
		ahead = &foundAhead{root, passwd, group}
	}
}

func (f *foundAhead) stillHolds() bool {
	return f != nil && f.passwd == versionOf(passwdFile) && f.group == versionOf(groupFile)
}

// A version tells one state of a file from another. A missing file's is zero.
type version struct {
	device, inode uint64
	changed       int64
}

func versionOf(path string) version {
	var info unix.Stat_t
	_ = unix.Stat(path, &info)
	return version{info.Dev, info.Ino, info.Ctim.Nano()}
}
