//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// capabilities are the only ones that the tenant's root can ever have, and they apply only to its own
// namespaces. When the image's init runs, CAP_SYS_BOOT is added.
//
// A program whose file capabilities aren't all in this list can't start. So the list has the last row too, though
// Linux ignores some of those in a user namespace.
var capabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP, // apt, chown
	unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_SETPCAP, unix.CAP_AUDIT_WRITE, // sudo, su
	unix.CAP_KILL, unix.CAP_SYS_PTRACE, // kill, strace, gdb
	unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, // port 80, ping, ip
	unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, // mount, unshare, chroot
	unix.CAP_DAC_READ_SEARCH, unix.CAP_IPC_OWNER, unix.CAP_SYS_NICE, // backups, ipcrm, taskset
	unix.CAP_IPC_LOCK, unix.CAP_LEASE, unix.CAP_MKNOD, unix.CAP_NET_BROADCAST,
}

// confine limits the capabilities and system calls of every process that this thread starts. It leaves
// the wire.Privileges to restrict, since the guest may have no session yet.
func confine() error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(capabilities, capability) || capability == unix.CAP_SYS_BOOT {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > unix.CAP_CHECKPOINT_RESTORE {
			break // the kernel knows no more capabilities
		}
		if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	if err := installFilter(seccompFilter()); err != nil {
		return fmt.Errorf("install the seccomp filter: %w", err)
	}
	return nil
}

// restrict completes confine, by dropping the privileges that the session lacks. The image's init needs CAP_SYS_BOOT,
// to ask for a restart or a power-off of the tenant's own PID namespace.
func restrict(to wire.Privileges) error {
	if !to.Reboot {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_BOOT, 0, 0, 0); err != nil {
			return fmt.Errorf("drop CAP_SYS_BOOT: %w", err)
		}
	}
	if !to.Netfilter {
		if err := installFilter(netfilterFilter()); err != nil {
			return fmt.Errorf("deny netfilter: %w", err)
		}
	}
	return nil
}
