//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/disks"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// suspension tracks whether the guest is suspended. The host may save a suspended guest's memory, and
// restore it any number of times. The mutex serializes Suspend, resume and FreezeDisk.
type suspension struct {
	sync.Mutex
	suspended bool
}

// Suspend implements MachineService. It freezes the tenant and the disk until the next Boot.
func (m *machine) Suspend(ctx context.Context, request *pb.SuspendRequest) (*pb.SuspendResponse, error) {
	m.suspension.Lock()
	defer m.suspension.Unlock()
	// The host has given up on this request, and may already have resumed the guest.
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if !m.suspension.suspended {
		disks.Trim()
	}
	m.suspension.suspended = true
	m.calls.Suspend()
	if err := m.namespaces.Freeze(); err != nil {
		return nil, fmt.Errorf("freeze the tenant: %w", err)
	}
	// EBUSY means that an earlier Suspend has already frozen the disk.
	if err := disks.Freeze(); err != nil && !errors.Is(err, unix.EBUSY) {
		return nil, err
	}
	zeroFreeMemory(request.GetZeroBytes())
	return &pb.SuspendResponse{}, nil
}

// resume undoes Suspend, and does nothing if the guest is not suspended. The guest may be one of many
// copies of a saved memory, so it first takes new entropy and its own identity.
func (m *machine) resume(ctx context.Context, request *pb.BootRequest) error {
	m.suspension.Lock()
	defer m.suspension.Unlock()
	if !m.suspension.suspended {
		return nil
	}
	if err := reseed(request.GetEntropy()); err != nil {
		return fmt.Errorf("the guest could not reseed its random numbers: %w", err)
	}
	disks.Thaw()
	m.suspension.suspended = false
	m.calls.Resume()
	if err := m.namespaces.Thaw(ctx, identityOf(request)); err != nil {
		slog.Warn("can't change the hostname or the machine ID", "error", err)
	}
	return nil
}

// zeroFreeMemory zeroes the memory that has been used and freed, because the host does not save zero pages.
// The host says that zeroAlready bytes have never been used.
//
// It works by mapping memory and releasing it. The kernel zeroes the pages that it hands out, and hands out
// the most recently freed pages first.
func zeroFreeMemory(zeroAlready int64) {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // can't fail with a valid pointer
	free := int64(machine.Freeram) * int64(machine.Unit)
	margin := 24<<20 + free/64 // so that the kernel need not reclaim anything
	if size := free - max(zeroAlready, margin); size > 0 {
		if pages, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE); err == nil {
			_ = unix.Munmap(pages)
		}
	}
}
