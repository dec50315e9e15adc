//go:build linux

package firecracker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// rawSnapshot names the files in which Firecracker writes a whole snapshot, in its working directory. What is kept
// is a sparse copy, which no VMM can write to.
var rawSnapshot = snapshot{Memory: "saving-" + vmm.RAMFile, State: "saving-" + vmm.DevicesFile}

type monitor struct{ *vmm.VM }

// Monitor returns the monitor of a VM that Firecracker runs.
func Monitor(vm *vmm.VM) vmm.Monitor { return monitor{vm} }

// jailRoot returns the root directory of the VM's jail, or "" if it has none. It searches for that directory each
// time, because the state directory may have been renamed since the VM started.
func (m monitor) jailRoot() string {
	if roots, _ := fs.Glob(os.DirFS(m.Path(".")), jailRoot("*", "*")); len(roots) > 0 {
		return m.Path(roots[0])
	}
	return ""
}

// inWorkDir returns the path of a file in Firecracker's working directory.
func (m monitor) inWorkDir(name string) string {
	return filepath.Join(cmp.Or(m.jailRoot(), m.Path(".")), name)
}

func (m monitor) Resident() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
	_, anonymous, _ := bytes.Cut(status, []byte("RssAnon:"))
	var kib int64
	_, _ = fmt.Sscan(string(anonymous), &kib)
	return kib<<10 + m.Mapped
}

func (m monitor) SaveSize() int64 { return m.Boot.Memory + m.Resident() }

func (m monitor) Save(ctx context.Context, dir string) (saved vmm.Saved, _ error) {
	api, err := dial(ctx, m.Path(apiSocketName), m.Done())
	if err != nil {
		return saved, err
	}
	defer api.Close()
	defer m.removeRawSnapshot()
	version, err := api.version(ctx)
	if err == nil && tooOld(version) { // possible only for an adopted VM
		err = fmt.Errorf("the VM runs in Firecracker %.40s, and saving memory needs %s; put the session to sleep, and its next boot can be saved", version, oldest)
	}
	if err == nil {
		err = m.MarkFrozen()
	}
	if err == nil {
		err = api.send(ctx, http.MethodPatch, "/vm", vmState{"Paused"})
	}
	if err == nil {
		err = api.put(ctx, "/snapshot/create", m.snapshotRequest())
	}
	if err != nil {
		return saved, err
	}
	saved = vmm.NewSaved(dir, version)
	store := func(name, from string, limit int64) error {
		file, err := os.OpenFile(m.inWorkDir(from), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		return saved.Store(ctx, name, file, limit)
	}
	return saved, errors.Join(store(vmm.DevicesFile, rawSnapshot.State, vmm.MaxDevices), store(vmm.RAMFile, rawSnapshot.Memory, m.Boot.Memory))
}

// snapshotRequest asks for all of a VM's memory, whose size can be many GiB. A blank VM is saved once, straight after its
// boot. So the pages that have changed are all that it has, and Firecracker leaves holes for the rest.
func (m monitor) snapshotRequest() snapshot {
	request := rawSnapshot
	if m.Boot.Blank {
		request.Type = "Diff"
	}
	return request
}

func (m monitor) removeRawSnapshot() {
	_ = os.Remove(m.inWorkDir(rawSnapshot.Memory))
	_ = os.Remove(m.inWorkDir(rawSnapshot.State))
}

// load restores a saved guest in a new Firecracker, which maps the guest's memory from the saved file.
func load(ctx context.Context, vm *vmm.VM, api client, saved vmm.Saved) error {
	version, err := api.version(ctx)
	if err == nil && version != saved.Version {
		err = vmm.Changed("Firecracker", saved.Version, version)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(saved.Load(ctx, vmm.DevicesFile, nil), saved.Load(ctx, vmm.RAMFile, nil), vm.MarkFrozen()); err != nil {
		return err
	}
	return api.put(ctx, "/snapshot/load", savedVM{State: vmm.DevicesFile, Memory: backend{"File", vmm.RAMFile}})
}

func (m monitor) Continue(ctx context.Context) error {
	return m.ResumeIfFrozen(func() error {
		api, err := dial(ctx, m.Path(apiSocketName), m.Done())
		if err != nil {
			return err
		}
		defer api.Close()
		defer m.removeRawSnapshot()
		if err := api.send(ctx, http.MethodPatch, "/vm", vmState{"Paused"}); err != nil {
			return err
		}
		// After any resume, Firecracker 1.16.1 stalls vsock until the guest acknowledges a reset. Only making a
		// snapshot sends that reset. This request sends it, and then fails because its paths are not files.
		_ = api.put(ctx, "/snapshot/create", snapshot{Memory: ".", State: "."})
		return api.send(ctx, http.MethodPatch, "/vm", vmState{"Resumed"})
	})
}
