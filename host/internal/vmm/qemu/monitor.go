//go:build linux

package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// retryDelay is the wait before repeating a command that QEMU has refused.
const retryDelay = 10 * time.Millisecond

// A monitor saves and restores a QEMU VM. It migrates the state of the devices, and copies the file that holds the
// guest's memory itself. QEMU can't migrate a VM that has the vsock device, so the monitor unplugs the device
// first and plugs it in again afterwards.
type monitor struct{ *vmm.VM }

// Monitor returns the monitor of a VM that QEMU runs.
func Monitor(vm *vmm.VM) vmm.Monitor { return monitor{vm} }

func (m monitor) ramPath() string { return fmt.Sprintf("/proc/%d/fd/%d", m.PID(), ramFD) }

func (m monitor) Resident() int64 { return sparse.Allocated(m.ramPath()) }

func (m monitor) SaveSize() int64 { return m.Resident() }

func (m monitor) Save(ctx context.Context, dir string) (saved vmm.Saved, _ error) {
	q, err := dialQMP(ctx, m.Path(qmpName))
	if err != nil {
		return saved, err
	}
	defer q.close()
	ram, err := os.Open(m.ramPath())
	if err != nil {
		return saved, err
	}
	defer ram.Close()
	devices, err := memoryFile("devices", 0)
	if err != nil {
		return saved, err
	}
	defer devices.Close()

	saved = vmm.NewSaved(dir, q.version)
	return saved, inOrder(
		m.MarkFrozen,
		q.unplugVsock,
		func() error { return q.do("stop", `{}`) },
		func() error {
			return q.migrate("migrate", func(stream net.Conn) error {
				state, err := io.ReadAll(io.LimitReader(stream, vmm.MaxDevices+1)) // io.Copy would use splice, which leaves a pipe open
				if err == nil {
					_, err = devices.Write(state)
				}
				return err
			})
		},
		func() error { return saved.Store(ctx, vmm.DevicesFile, devices, vmm.MaxDevices) },
		func() error { return saved.Store(ctx, vmm.RAMFile, ram, m.Boot.Memory) },
	)
}

// load restores saved state into a QEMU that is waiting for a migration. It leaves the VM stopped.
func (m monitor) load(ctx context.Context, saved vmm.Saved, ram *os.File) error {
	// The memory is copied while QEMU starts.
	if err := inOrder(
		m.MarkFrozen,
		func() error { return saved.Load(ctx, vmm.DevicesFile, nil) },
		func() error { return saved.Load(ctx, vmm.RAMFile, ram) },
	); err != nil {
		return err
	}
	q, err := dialQMP(ctx, m.Path(qmpName))
	if err != nil {
		return err
	}
	defer q.close()
	if q.version != saved.Version {
		return vmm.Changed("QEMU", saved.Version, q.version)
	}
	devices, err := os.Open(saved.Path(vmm.DevicesFile))
	if err != nil {
		return err
	}
	defer devices.Close()
	return q.migrate("migrate-incoming", func(stream net.Conn) error {
		_, _ = io.Copy(stream, devices) // QEMU may stop reading before the end, and reports a stream that is too short
		return nil
	})
}

func (m monitor) Continue(ctx context.Context) error {
	return m.ResumeIfFrozen(func() error { return resume(ctx, m.Path(qmpName)) })
}

// resume runs a stopped guest, with a new vsock device. A host that died may have left a migration or an unplug in
// progress. QEMU refuses many commands until that ends, so resume retries.
func resume(ctx context.Context, qmpPath string) error {
	for {
		err := runAndReplug(ctx, qmpPath)
		if _, refused := errors.AsType[*qmpError](err); !refused {
			return err
		}
		if !cond.Sleep(ctx, retryDelay) {
			return err
		}
	}
}

func runAndReplug(ctx context.Context, qmpPath string) error {
	q, err := dialQMP(ctx, qmpPath)
	if err != nil {
		return err
	}
	defer q.close()
	return inOrder(
		func() error { return q.do("cont", `{}`) },
		q.unplugVsock,
		func() error { return q.do("device_add", vsockDevice) },
	)
}

// unplugVsock removes the vsock device, if there is one. The guest must be running, since it has to release the device.
func (q *qmp) unplugVsock() error {
	for first := true; ; first = false {
		refused, ok := errors.AsType[*qmpError](q.do("device_del", `{"id":"vsock"}`))
		if !ok {
			break
		}
		if refused.Class == "DeviceNotFound" {
			if first {
				return nil
			}
			break
		}
		// The device is still being removed or, on a PCI Express port, still being added.
		// QEMU sends no event when it is ready for the command.
		time.Sleep(retryDelay)
	}
	_, err := q.await(func(e event) bool { return e.Event == "DEVICE_DELETED" && e.Data.Device == "vsock" })
	return err
}

// migrate runs the migration that command starts, in either direction. It calls serve with the host's end of the
// migration's stream.
func (q *qmp) migrate(command string, serve func(stream net.Conn) error) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	stream, err := net.FileConn(ours) // unlike the file, a Conn can be closed during a read
	ours.Close()
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(q.ctx, func() { stream.Close() })()
	var end event
	err = inOrder(
		func() error { return errors.Join(q.passStream(theirs), theirs.Close()) },
		func() error {
			return q.do("migrate-set-capabilities", `{"capabilities":[{"capability":"x-ignore-shared","state":true},{"capability":"events","state":true}]}`)
		},
		func() error { return q.do(command, `{"uri":"fd:stream"}`) },
		func() error { return errors.Join(serve(stream), stream.Close()) },
		func() (err error) {
			end, err = q.await(func(e event) bool { return e.Data.Status == "completed" || e.Data.Status == "failed" })
			return err
		})
	if end.Data.Status == "failed" {
		return errors.New("QEMU's migration failed")
	}
	return err
}

// inOrder runs steps until one fails, and returns its error.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
