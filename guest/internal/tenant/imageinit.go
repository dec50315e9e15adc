//go:build linux

package tenant

import (
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// execImageInit replaces this process with the image's init, following
// https://systemd.io/CONTAINER_INTERFACE. It returns only if that fails.
func execImageInit(setup wire.Setup, control *os.File) error {
	// Errors are ignored, because the session must boot even if the tenant has broken these paths.
	_ = trustSharedCA() // before the first service starts
	_ = os.Remove("/dev/console")
	_ = os.Symlink(setup.Console, "/dev/console")
	// A read-only /sys tells an init not to manage devices.
	_ = unix.MountSetattr(unix.AT_FDCWD, "/sys", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	_ = setTimerSlack(usualTimerSlack)

	args := []string{setup.ImageInit}
	program, _ := filepath.EvalSymlinks(setup.ImageInit)
	var socket string
	if filepath.Base(program) == "systemd" {
		socket = firstCallSocket(setup)
		args = append(args, "systemd.show_status=error", "systemd.getty_auto=no")
		configureSystemd()
		_ = writeIfEmpty("/etc/dbus-1/system.d/waxvm-no-login-sessions.conf", noLoginSessions)
	}
	if err := wire.WriteOK(control, socket); err != nil {
		return err
	}
	err := syscall.Exec(setup.ImageInit, args, []string{"container=waxvm", "PATH=" + defaultPath, "TERM=dumb"})
	return explainExec(err, exists(setup.ImageInit))
}

// noLoginSessions is a policy of the system bus that keeps pam_systemd from asking logind for a session. Systemd
// can't move a call's process into a session's scope, and logind then never answers. So su and sudo -i would each hang
// for two minutes.
const noLoginSessions = `<busconfig><policy context="mandatory">
<deny send_destination="org.freedesktop.login1" send_interface="org.freedesktop.login1.Manager" send_member="CreateSession"/>
<deny send_destination="org.freedesktop.login1" send_interface="org.freedesktop.login1.Manager" send_member="CreateSessionWithPIDFD"/>
</policy></busconfig>
`

// configureSystemd writes settings for this boot under /run. A file of the same name in /etc overrides
// each.
func configureSystemd() {
	const units, leaveMounted = "/run/systemd/system/", "[Unit]\nDefaultDependencies=no\n"
	// These mounts are locked, so trying to unmount them would only fill the console with failures.
	_ = writeFile(units+"run-waxvm.mount.d/waxvm.conf", leaveMounted)
	_ = writeFile(units+"run-waxvm-.mount.d/waxvm.conf", leaveMounted)
	// Systemd must neither empty /tmp nor mount over it. Calls write there while it boots, and expect their
	// files to survive a sleep.
	_ = writeFile("/run/tmpfiles.d/tmp.conf", "d /tmp 1777 root root -\n")
	_ = os.Symlink(os.DevNull, units+"tmp.mount")
}
