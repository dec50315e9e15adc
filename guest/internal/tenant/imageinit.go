//go:build linux

package tenant

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// becomeInit replaces the reaper with the image's own init, as https://systemd.io/CONTAINER_INTERFACE
// has a container manager do, or returns why it could not.
func becomeInit(f wire.Setup, control *os.File) error {
	// As with the rest of its furnishing, a tenant that has made these fail goes without.
	_ = put("/etc/hostname", f.Hostname+"\n")
	_ = put("/etc/machine-id", f.MachineID+"\n")
	_ = os.Remove("/dev/console")
	_ = os.Symlink(f.Console, "/dev/console")
	// This tells an init that the devices are not its to manage.
	_ = unix.MountSetattr(unix.AT_FDCWD, "/sys", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, usualTimerSlack, 0, 0, 0)

	args := []string{f.Init}
	program, _ := filepath.EvalSymlinks(f.Init)
	isSystemd := filepath.Base(program) == "systemd"
	if isSystemd {
		args = append(args, "systemd.show_status=error", "systemd.getty_auto=no")
		briefSystemd()
	}
	if err := wire.WriteOK(control, strconv.FormatBool(isSystemd)); err != nil {
		return err
	}
	return execFile(f.Init, args, []string{"container=waxvm", "PATH=" + defaultPath, "TERM=dumb"})
}

// briefSystemd leaves it settings for this boot. A file of the same name in /etc overrides each.
func briefSystemd() {
	const units, leaveMounted = "/run/systemd/system/", "[Unit]\nDefaultDependencies=no\n"
	// These mounts are locked, so trying to unmount them would only fill the console with failures.
	_ = put(units+"run-waxvm.mount.d/waxvm.conf", leaveMounted)
	_ = put(units+"run-waxvm-.mount.d/waxvm.conf", leaveMounted)
	// Calls write to /tmp before the boot is over, and expect their files after a sleep.
	_ = put("/run/tmpfiles.d/tmp.conf", "d /tmp 1777 root root -\n")
	_ = os.Symlink(os.DevNull, units+"tmp.mount")
}
