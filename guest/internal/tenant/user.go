//go:build linux

package tenant

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"
)

const (
	defaultPath           = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	passwdFile, groupFile = "/etc/passwd", "/etc/group"
)

// An account is a user in the tenant's namespaces.
type account struct {
	name, home string
	uid, gid   int
	groups     []int
}

// readUser resolves USER or USER:GROUP, as container runtimes do. Root needs no /etc/passwd.
func readUser(spec string) (account, error) {
	name, group, _ := strings.Cut(spec, ":")
	if name == "" || name == "root" {
		name = "0"
	}
	if group == "root" {
		group = "0"
	}
	passwd, passwdErr := readSmallFile(passwdFile)
	groups, groupErr := readSmallFile(groupFile)
	if len(passwd)+len(groups) > 32<<10 {
		debug.SetGCPercent(gcPercent) // parsing large files makes too much garbage to leave uncollected
	}
	found, err := user.GetExecUser(name+":"+group, &user.ExecUser{Home: "/"}, bytes.NewReader(passwd), bytes.NewReader(groups))
	err = cmp.Or(passwdErr, groupErr, err)
	switch {
	case err != nil && name == "0" && group == "":
		found = &user.ExecUser{Home: "/"} // root must be able to repair a broken /etc/passwd
	case err != nil:
		return account{}, fmt.Errorf("unknown user %q: name one from the image's /etc/passwd and /etc/group, or give a number (%w)", spec, err)
	}
	who := account{name: name, home: cmp.Or(found.Home, "/"), uid: found.Uid, gid: found.Gid, groups: found.Sgids}
	if who.uid == 0 {
		who.name = "root"
	} else if _, err := strconv.Atoi(name); err == nil {
		if entries, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool { return u.Uid == who.uid }); len(entries) > 0 {
			who.name = entries[0].Name
		}
	}
	return who, nil
}

// env returns the environment that the user's calls start from.
func (a account) env() []string {
	env := []string{"PATH=" + defaultPath, "HOME=" + a.home, "USER=" + a.name, "LOGNAME=" + a.name}
	if !lacksUTF8Locale() {
		env = append(env, "LANG=C.UTF-8")
	}
	return env
}

// lacksUTF8Locale reports whether the image has glibc's locales but not C.UTF-8, as CentOS 7 does. Programs
// such as Perl would warn about that name. Other C libraries, such as musl, need no files for it.
func lacksUTF8Locale() bool {
	const locales = "/usr/lib/locale"
	return !exists(locales+"/C.utf8") && !exists(locales+"/C.UTF-8") && exists(locales)
}

// switchTo gives this thread the user's IDs. It leaves the other threads alone, which is faster.
func (a account) switchTo() error {
	if err := unix.Setgroups(a.groups); err != nil {
		return fmt.Errorf("groups %v: %w", a.groups, err)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGID, uintptr(a.gid), 0, 0); errno != 0 {
		return fmt.Errorf("group %d: %w", a.gid, errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETUID, uintptr(a.uid), 0, 0); errno != 0 {
		return fmt.Errorf("user %d: %w", a.uid, errno)
	}
	return nil
}

// createFilesAs makes the user the owner of the files that this thread creates. The thread stays root in
// every other way, and keeps its capabilities.
func (a account) createFilesAs() error {
	const noSetuidFixup = 1 << 2 // SECBIT_NO_SETUID_FIXUP
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, noSetuidFixup, 0, 0, 0); err != nil {
		return fmt.Errorf("keep root's capabilities: %w", err)
	}
	// These system calls report no errors. Each returns the previous ID, so a second call shows whether the
	// first one worked.
	_ = unix.Setfsgid(a.gid)
	if gid, _ := unix.SetfsgidRetGid(a.gid); gid != a.gid {
		return fmt.Errorf("group %d: %w", a.gid, unix.EINVAL)
	}
	_ = unix.Setfsuid(a.uid)
	if uid, _ := unix.SetfsuidRetUid(a.uid); uid != a.uid {
		return fmt.Errorf("user %d: %w", a.uid, unix.EINVAL)
	}
	return nil
}
