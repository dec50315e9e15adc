//go:build linux

package machine

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// sysctls are set at boot. Only the real root can write them, so the tenant can't undo them.
var sysctls = [][2]string{
	// Hide kernel addresses, the kernel's log and profiling.
	{"kernel/kptr_restrict", "2"},
	{"kernel/dmesg_restrict", "1"},
	{"kernel/perf_event_paranoid", "3"},
	// The tenant must reach the limits of its cgroup before any limit that it shares with the operator.
	{"kernel/pid_max", "4194304"},
	{"kernel/threads-max", "4194304"},
	{"fs/file-max", "9223372036854775807"},
	// The tenant can't raise these itself, and file watchers, databases and JVMs need them high.
	{"fs/inotify/max_user_instances", "1024"},
	{"fs/inotify/max_user_watches", "524288"},
	{"fs/aio-max-nr", "1048576"},
	{"vm/max_map_count", "1048576"},
	// Browsers and runtimes reserve far more than they use. The cgroup limits what the tenant really uses.
	{"vm/overcommit_memory", "1"},
}

func setSysctls() error {
	for _, setting := range sysctls {
		if err := sysfile.Write("/proc/sys/"+setting[0], setting[1]); err != nil {
			return err
		}
	}
	return nil
}

// hardenSelf makes the init non-dumpable, and sets the limits that the tenant inherits but can't raise.
func hardenSelf() error {
	unlimited := &syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	return errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		// This limit would count the spawner among the tenant's processes, so only the cgroup limits those.
		syscall.Setrlimit(unix.RLIMIT_NPROC, unlimited),
		// CAP_IPC_LOCK doesn't lift this limit in a user namespace. Locked memory still counts in the cgroup.
		syscall.Setrlimit(unix.RLIMIT_MEMLOCK, unlimited),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: wire.OpenFiles, Max: wire.MaxOpenFiles}),
	)
}
