// Package host gives an AI agent its own computer: a microVM in which the agent is root
// and the operator's control process still can't be touched.
//
// A [Host] keeps sessions. A [Session] is a name, a [Spec] and a disk; its VM boots on any use
// and is destroyed when idle. A [Cmd] is one tool call in it, shaped like an [os/exec.Cmd].
package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Config says how to open a Host. The zero Config works.
// In its durations, zero means the default and a negative value means never.
type Config struct {
	// Dir holds the sessions. If empty, it is $WAXVM_DIR, or else waxvm in the user's XDG state directory.
	Dir string

	// Throwaway makes a host that leaves nothing behind. Its sessions are private to it, and are
	// deleted and their VMs killed on Close or when the process dies. It doesn't lock Dir.
	Throwaway bool

	// Assets is the directory with the guest kernel, the boot image and the base image. If empty, it is
	// $WAXVM_ASSETS, or else the one packaged with the executable, or else the one in the user's cache.
	Assets string

	// VMM forces "firecracker" or "qemu". If empty, it is $WAXVM_VMM, or else Firecracker
	// if that is installed and KVM is usable.
	VMM string

	// Accel forces "kvm", or "tcg" for emulation. If empty, it is $WAXVM_ACCEL, or else KVM if usable.
	Accel string

	// Jail is "required" to make Open fail unless VMs would run under Firecracker's jailer, or "off".
	// If empty, it is $WAXVM_JAIL, or else they are jailed if they can be, which takes root.
	Jail string

	// Firecracker is the Firecracker to run, with its jailer beside it.
	// If empty, it is $WAXVM_FIRECRACKER, or else the one on PATH.
	Firecracker string

	// QEMU is the QEMU to run. If empty, it is $WAXVM_QEMU, or else the one on PATH.
	QEMU string

	// Egress takes the connections that specs allow; see package egress. If nil, a spec can allow none.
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
	// A session that doesn't fit waits in a queue, while those that have been idle longest make way.
	// If its deadline is about to pass there, or it could never fit, the error is [ErrNoCapacity].
	MaxMemory int64

	// MaxBoots is how many VMs may start at once; the rest wait in that queue.
	// The default is the number of CPUs, and at least 4. A negative value means any number.
	MaxBoots int

	// MinFreeDisk is the free space in Dir, in bytes, below which creating, waking, copying and importing
	// fail with [ErrLowDisk], and sessions sleep rather than pause. The default is 512 MiB, and a negative
	// value means no floor.
	MinFreeDisk int64

	// Cgroup is the directory of a cgroup v2 that has no processes of its own. Each VM without a jail gets limits
	// in one below it. If empty, it is $WAXVM_CGROUP, or else the parent of this process's cgroup if systemd has
	// delegated that, or else there are no such limits.
	Cgroup string

	// Logger is warned of what no caller may hear, such as a crash, and told of other events at the debug level.
	// If nil, it is [slog.Default].
	Logger *slog.Logger

	// OnEvent is called with each event, one at a time and in order. It may use the host, but not close it,
	// and may be told of adoptions before Open has returned. If it falls 4096 events behind, further ones are dropped.
	OnEvent func(SessionEvent)
}

// A Host keeps sessions and runs their VMs. It is safe for concurrent use.
type Host struct {
	conn     connection
	sessions pb.SessionServiceClient
}

// A connection leads to the SessionService and through it to the guests.
// It is the engine itself, or a channel to a daemon that has one.
type connection interface {
	grpc.ClientConnInterface
	Close() error
}

func newHost(conn connection) *Host {
	return &Host{conn: conn, sessions: pb.NewSessionServiceClient(conn)}
}

// Open locks a directory of sessions, and adopts the VMs that an earlier host left running in it.
// If another host has the directory, the error is [ErrLocked].
func Open(config Config) (*Host, error) {
	conn, err := openEngine(config)
	if err != nil {
		return nil, fail("open host", "", err)
	}
	return newHost(conn), nil
}

// Close lets go of the sessions. Unless the host is throwaway, their VMs and their calls with an ID
// keep running, for the next Open to adopt. Operations in progress fail with [ErrClosed].
func (h *Host) Close() error {
	return fail("close host", "", h.conn.Close())
}

// Create makes a session, which boots when it is first used.
// Its name must match [a-z0-9][a-z0-9._-]{0,62}. If the name is taken, the error is [fs.ErrExist].
func (h *Host) Create(ctx context.Context, name string, spec Spec) (*Session, error) {
	err := cmp.Or(protocol.CheckName("session", name), spec.checkText())
	if err == nil && spec.From != "" {
		var snapshot Snapshot
		snapshot, err = h.snapshot(ctx, spec.From)
		spec = spec.or(snapshot.Spec)
	}
	if err == nil {
		_, err = retry.Do(ctx, h.sessions.CreateSession, &pb.CreateSessionRequest{Name: name, Spec: spec.proto(), RequestId: rand.Text()})
	}
	if err != nil {
		return nil, fail("create", name, err)
	}
	return &Session{host: h, name: name}, nil
}

// Session returns a session without waking it. If there is none, the error is [fs.ErrNotExist].
// If its state can't be read, the error is [ErrDamaged] or [ErrNewerFormat]; [Host.Remove] still works.
func (h *Host) Session(ctx context.Context, name string) (*Session, error) {
	s := &Session{host: h, name: name}
	if _, err := s.get(ctx); err != nil {
		return nil, fail("open", name, err)
	}
	return s, nil
}

// List describes every session, in order of name, and wakes none. One that is damaged has its Err set.
func (h *Host) List(ctx context.Context) ([]Info, error) {
	var all []Info
	for request := new(pb.ListSessionsRequest); ; {
		page, err := retry.Do(ctx, h.sessions.ListSessions, request)
		if err != nil {
			return nil, fail("list sessions", "", err)
		}
		for _, session := range page.GetSessions() {
			all = append(all, infoOf(session))
		}
		if request.After = page.GetNext(); request.After == "" {
			return all, nil
		}
	}
}

// Remove kills a session's VM, if it has one, and deletes its disk and all else that it stored.
// Its snapshots stay, and [Snapshot.Session] tells which they are.
// Once it has begun, it goes on even if ctx ends.
func (h *Host) Remove(ctx context.Context, name string) error {
	if err := protocol.CheckName("session", name); err != nil {
		return fail("remove", name, err)
	}
	found, err := retry.Do(ctx, h.sessions.GetSession, &pb.GetSessionRequest{Name: name})
	if err == nil {
		err = retry.Remove(ctx, h.sessions.RemoveSession, &pb.RemoveSessionRequest{Name: name, Created: found.GetSession().GetCreated()})
	}
	return fail("remove", name, err)
}
