package host

import (
	"context"
	"log/slog"
	"time"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

// Config says how to open a Host. The zero Config works.
// In its durations, zero means the default and a negative value means never.
type Config struct {
	// Dir holds the sessions. If empty, it is $WAXVM_DIR, or else waxvm in the user's XDG state directory.
	Dir string

	// Throwaway makes a host that leaves no session behind. Its sessions are private to it, and are
	// deleted and their VMs killed on Close or when the process dies. A throwaway host doesn't lock Dir.
	Throwaway bool

	// Assets is the directory with the guest kernel, the boot image and the base image. If empty, it is
	// $WAXVM_ASSETS, or else the assets packaged with the executable, or else those in the user's cache.
	Assets string

	// VMM forces "firecracker" or "qemu". If empty, it is $WAXVM_VMM, or else Firecracker
	// if that is installed and KVM is usable.
	VMM string

	// Accel forces "kvm", or "tcg" for emulation. If empty, it is $WAXVM_ACCEL, or else KVM if usable.
	Accel string

	// Jail is "required" to make Open fail unless VMs would run under Firecracker's jailer, or "off".
	// If empty, it is $WAXVM_JAIL, or else VMs are jailed whenever possible, which needs root.
	Jail string

	// Firecracker is the Firecracker to run, with its jailer beside it.
	// If empty, it is $WAXVM_FIRECRACKER, or else the one on PATH.
	Firecracker string

	// QEMU is the QEMU to run. If empty, it is $WAXVM_QEMU, or else the one on PATH.
	QEMU string

	// Egress carries the connections that specs allow; see package egress. If nil, no spec can allow any.
	Egress Gateway

	// BootTimeout is how long a guest may take to answer, at boot or later, before it is killed.
	// The default is a minute.
	BootTimeout time.Duration

	// SleepGrace is how long processes have between SIGTERM and SIGKILL when their session
	// goes to sleep. The default is 5 seconds, and a negative value gives them none.
	SleepGrace time.Duration

	// OrphanTimeout is how long a VM runs with no host before it puts itself to sleep.
	// The default is an hour.
	OrphanTimeout time.Duration

	// MaxMemory limits the memory of all awake sessions together, in bytes. The default is what
	// the machine has, or the limit of the VMs' cgroup if that is less. A negative value means no limit.
	// A session that doesn't fit waits in a queue, while the sessions that have been idle longest are evicted.
	// If the session could never fit, or the caller's deadline is about to pass in the queue, the error is [ErrNoCapacity].
	MaxMemory int64

	// MaxBoots is how many VMs may start at once; the rest wait in the same queue.
	// The default is the number of CPUs, and at least 4. A negative value means any number.
	MaxBoots int

	// Blanks is "off" to make every session boot a kernel of its own. If empty, it is $WAXVM_BLANKS. By default,
	// a session starts from a copy of a blank VM, which the host saves once for each project and size.
	Blanks string

	// Warm is how many blank VMs to keep running, for sessions to start faster still. They have the projects
	// and sizes of the latest sessions, and use only memory that no session needs. The most is 1024.
	Warm int

	// MinFreeDisk is the free space in Dir, in bytes, below which creating, waking, copying and importing
	// fail with [ErrLowDisk], and sessions sleep rather than pause. The default is 512 MiB, and a negative
	// value means no minimum.
	MinFreeDisk int64

	// Cgroup is the directory of a cgroup v2 that has no processes of its own. Each VM without a jail gets
	// a cgroup below it, with limits. If empty, it is $WAXVM_CGROUP, or else the parent of this process's cgroup
	// if systemd has delegated that parent. Without any of these, such VMs have no limits.
	Cgroup string

	// PreviewURL is where [Host.PreviewHandler] is served, as SCHEME://DOMAIN[:PORT]. It is the default of [PreviewOptions.BaseURL].
	PreviewURL string

	// BuildStock writes the image of a recipe, such as "stock:dev", to the file dst. It serves [Images.AddStock],
	// and usually calls rootfs.Build. If nil, AddStock fails.
	BuildStock func(ctx context.Context, recipe, dst string) error

	// Fleet is for `waxvm serve --fleet`, which alone can make one. Leave it nil.
	Fleet fleet

	// Logger gets warnings of failures that no caller sees, such as a crash. It gets each change that a key makes
	// at the info level, and other events at the debug level. If nil, it is [slog.Default].
	Logger *slog.Logger

	// OnEvent is called with each event of every project, one at a time and in order. It may use the host, but not close it.
	// It may be called before Open has returned. If it falls more than 4096 events behind, it misses the oldest.
	// See also [Host.Events].
	OnEvent func(SessionEvent)
}

// A Gateway carries the connections that guests make to the outside. Package egress makes one, for [Config.Egress].
type Gateway = outbound.Opaque
