//go:build linux

// Package blank spares a session most of its boot.
//
// A blank VM has booted as far as it can without a session. It has the boot image, and placeholders for its other
// disks. It has never held a tenant, and serves one session. A [Source] keeps one saved for each size that a project
// uses, and a [Pool] keeps some running.
package blank

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

const (
	// retryDelay is how long sessions of a size boot, after a failure to make a blank VM of that size.
	retryDelay = 10 * time.Minute
	// These are how long a blank VM runs without a host. A copy of a saved one is a session's already, for the next host to adopt.
	warmOrphanTimeout  = 10 * time.Second
	savedOrphanTimeout = time.Hour
)

// A Size is what a session must share with a blank VM.
type Size struct {
	CPUs   int
	Memory int64
	Tools  int // the number of tool disks
}

// SizeOf returns the size of a session's next boot.
func SizeOf(record state.Session) Size { return Size{record.CPUs, record.Memory, len(record.Tools)} }

func (s Size) name() string { return fmt.Sprintf("%dcpu-%dm-%dtools", s.CPUs, s.Memory>>20, s.Tools) }

// A Source makes and keeps one project's blank VMs. Copies of a saved VM share the secrets that its kernel drew
// while booting, so no two projects share one.
type Source struct {
	Store     *state.Store
	Driver    instance.Driver
	BootImage string // the path of the image that holds the init
	Disk      *admission.Disk
	Timeout   instance.Timeout

	forgotten atomic.Bool // see Pool.Forget

	mu      sync.Mutex
	saving  map[Size]bool
	retryAt map[Size]time.Time // see Postpone
}

func (s *Source) origin(bootImage string) state.Origin {
	return state.Origin{Kernel: s.Driver.KernelID(), BootImage: bootImage, Platform: s.Driver.Platform()}
}

// Find returns the saved blank VM of a size, if there is one whose boot image has that digest, and otherwise nil.
func (s *Source) Find(size Size, bootImage string) *vmm.Saved {
	return s.Store.Blanks.Find(size.name(), s.origin(bootImage))
}

// Save boots a blank VM, saves it, and returns what Find then would. The caller must have reserved the VM's memory.
//
// It returns nil without an error if another caller is saving that VM or has lately failed to, or if the disk is low.
func (s *Source) Save(ctx context.Context, size Size, bootImage string) (*vmm.Saved, error) {
	if !s.beginSave(size) {
		return nil, nil
	}
	defer s.endSave(size)
	// The kernel's table of pages grows with the memory, and Firecracker's save is written twice.
	noWait, cancel := context.WithCancel(ctx)
	cancel()
	release, err := s.Disk.Reserve(noWait, 128<<20+size.Memory/16)
	if err != nil {
		return nil, nil //nolint:nilerr // a boot needs no space
	}
	defer release()
	if err := s.save(ctx, size, s.origin(bootImage)); err != nil {
		if ctx.Err() == nil && !vmm.IsShortage(err) {
			s.Postpone(size)
		}
		return nil, err
	}
	return s.Find(size, bootImage), nil
}

// Drop deletes a saved blank VM that did not work.
func (s *Source) Drop(size Size) { s.Store.Blanks.Drop(size.name()) }

// Postpone makes Save do nothing for a while, after an attempt that did not give a working VM.
func (s *Source) Postpone(size Size) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retryAt[size] = time.Now().Add(retryDelay)
}

func (s *Source) beginSave(size Size) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.saving == nil {
		s.saving, s.retryAt = map[Size]bool{}, map[Size]time.Time{}
	}
	maps.DeleteFunc(s.retryAt, func(_ Size, at time.Time) bool { return !time.Now().Before(at) })
	if _, postponed := s.retryAt[size]; postponed || s.saving[size] {
		return false
	}
	s.saving[size] = true
	return true
}

func (s *Source) endSave(size Size) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.saving, size)
}

func (s *Source) save(ctx context.Context, size Size, origin state.Origin) error {
	vm, err := s.start(ctx, size, origin, true)
	if err != nil {
		return err
	}
	defer vm.Discard()
	ctx, cancel := s.Timeout.ForCopy(size.Memory).Apply(ctx, "the guest's memory was not saved")
	defer cancel()
	return s.Store.Blanks.Save(size.name(), origin, func(dir string) (vmm.Saved, error) { return vm.Save(ctx, dir) })
}

// A VM is a running VM that is no session's.
type VM struct {
	*instance.Instance
	dir state.Dir // has the VM's own directory, and its console
}

// start boots a VM until it is blank. If it is toSave, it dies with this process.
func (s *Source) start(ctx context.Context, size Size, origin state.Origin, toSave bool) (*VM, error) {
	vm, err := s.Launch(ctx, vmm.Machine{
		Boot: vmm.Boot{Blank: true, CPUs: size.CPUs, Memory: size.Memory, Platform: origin.Platform}, ToSave: toSave,
		Disks: append([]vmm.Disk{{Writable: true}, {Path: s.Store.Images.Path(origin.BootImage)}}, make([]vmm.Disk, 1+size.Tools)...),
	})
	if err != nil {
		return nil, err
	}
	orphanTimeout := warmOrphanTimeout
	if toSave {
		orphanTimeout = savedOrphanTimeout
	}
	if err := vm.Prepare(ctx, orphanTimeout); err != nil {
		vm.Discard()
		return nil, err
	}
	return vm, nil
}

// Launch gives a machine a directory and a console of its own, and starts it. The caller must have reserved its memory,
// and must Discard it. Unless the VM can be assigned to a session, it dies with this process.
func (s *Source) Launch(ctx context.Context, machine vmm.Machine) (_ *VM, err error) {
	dir, err := s.Store.Blanks.NewDir()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			dir.Discard()
		}
	}()
	console, _, err := dir.OpenConsole()
	if err != nil {
		return nil, err
	}
	defer console.Close()
	if err := dir.CreateVMDir(); err != nil {
		return nil, err
	}
	machine.Dir, machine.Console, machine.ThrowawayDir = dir.VM(), console, s.Store.ThrowawayDir()
	if !machine.Blank || machine.ToSave {
		machine.ThrowawayDir = cmp.Or(machine.ThrowawayDir, dir.Path())
	}
	timeout := s.Timeout
	if machine.Saved != nil {
		timeout = timeout.ForCopy(machine.Memory)
	}
	ctx, cancel := timeout.Apply(ctx, "the VMM did not answer")
	defer cancel()
	started, err := s.Driver.Start(ctx, machine)
	if err != nil {
		output, _ := dir.Console(0)
		return nil, instance.VMMError{Err: instance.WithConsole(err, output)}
	}
	guest, err := instance.New(started, s.Timeout)
	if err != nil {
		return nil, err
	}
	return &VM{guest, dir}, nil
}

// Explain adds the last lines of the VM's console to an error.
func (vm *VM) Explain(err error) error {
	console, _ := vm.dir.Console(0)
	return instance.WithConsole(err, console)
}

// Discard kills the VM, waits until it has gone, and deletes its directory. Calling it again does nothing.
func (vm *VM) Discard() {
	vm.Kill()
	<-vm.Done()
	vm.dir.Discard()
}

// AssignTo gives the VM to a session, which m describes. It returns the offset at which the VM's lines
// start in the session's console. If it fails, it kills the VM.
func (vm *VM) AssignTo(ctx context.Context, session state.Dir, m vmm.Machine) (consoleStart int64, err error) {
	m.Disks = slices.Clone(m.Disks)
	m.Disks[1].Path = "" // the guest has mounted its boot image already
	if consoleStart, err = session.AdoptConsole(vm.dir); err == nil {
		err = vm.Assign(ctx, m)
	}
	if err != nil {
		vm.Discard()
		return 0, errors.Join(context.Cause(ctx), err)
	}
	vm.dir.Discard()
	return consoleStart, nil
}

// KillLeftovers ends the VMs that an earlier host started with Launch, and did not give to a session.
// One of them may hold the lock of a session's disk.
func KillLeftovers(store *state.Store, driver instance.Driver) error {
	dirs, err := store.Blanks.Leftovers()
	for _, dir := range dirs {
		vm, err := driver.Adopt(dir.VM())
		if vmm.IsShortage(err) {
			return err
		}
		if vm != nil {
			vm.Kill()
			<-vm.Done()
		}
		dir.Discard()
	}
	return err
}
