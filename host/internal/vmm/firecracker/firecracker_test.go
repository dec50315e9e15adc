//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeMachine returns a machine for the fake, in a directory whose path is too long for a socket.
func fakeMachine(t *testing.T, fault string) (Driver, vmm.Machine) {
	self, err := os.Executable()
	must(t, err)
	dir := t.TempDir()
	m := vmm.Machine{
		Dir:    filepath.Join(dir, strings.Repeat("long", 30)),
		Kernel: filepath.Join(dir, "kernel"),
		Disks:  []vmm.Disk{{Path: filepath.Join(dir, "session"), Writable: true}, {Path: "/boot.img"}, {Path: "/base.img"}},
		Boot:   vmm.Boot{CPUs: 2, Memory: 512 << 20},
	}
	must(t, errors.Join(os.Mkdir(m.Dir, 0o700), os.WriteFile(m.Kernel, []byte(fault), 0o600)))
	m.Console, err = os.Create(filepath.Join(dir, "console"))
	must(t, err)
	m.Lock, err = os.Create(m.Disks[0].Path)
	must(t, err)
	must(t, unix.Flock(int(m.Lock.Fd()), unix.LOCK_EX))
	t.Cleanup(func() { m.Console.Close(); m.Lock.Close() })
	return Driver{Install: Install{Binary: self}}, m
}

// vmmIsRunning reports whether a VMM still holds the disk's lock.
func vmmIsRunning(t *testing.T, m vmm.Machine) bool {
	m.Lock.Close()
	disk, err := os.Open(m.Disks[0].Path)
	must(t, err)
	defer disk.Close()
	return unix.Flock(int(disk.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

func TestStart(t *testing.T) {
	d, m := fakeMachine(t, "")
	vm, err := d.Start(t.Context(), m)
	must(t, err)
	vm.Release()
	if vm, err = vmm.Adopt(m.Dir); vm == nil {
		t.Fatalf("the VM can't be adopted: %v", err)
	}
	defer func() { vm.Kill(); <-vm.Done() }()

	want := `PUT /machine-config {"vcpu_count":2,"mem_size_mib":512}
PUT /boot-source {"kernel_image_path":"vmlinux","boot_args":"` + vmm.KernelArgs("ttyS0", "reboot=k") + `"}
PUT /drives/disk0 {"drive_id":"disk0","path_on_host":"disk0","is_root_device":false,"is_read_only":false,"cache_type":"Writeback"}
PUT /drives/disk1 {"drive_id":"disk1","path_on_host":"disk1","is_root_device":false,"is_read_only":true}
PUT /drives/disk2 {"drive_id":"disk2","path_on_host":"disk2","is_root_device":false,"is_read_only":true}
PUT /vsock {"guest_cid":3,"uds_path":"run/vsock.sock"}
PUT /balloon {"amount_mib":0,"deflate_on_oom":false,"free_page_reporting":true}
PUT /actions {"action_type":"InstanceStart"}
`
	if got, _ := os.ReadFile(m.Console.Name()); string(got) != want {
		t.Errorf("got the requests\n%s\nwant\n%s", got, want)
	}
	for i, disk := range m.Disks {
		if got, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd/disk%d", vm.PID(), i)); got != disk.Path {
			t.Errorf("disk%d is %q, want %s", i, got, disk.Path)
		}
	}
	conn, err := vm.Dial(t.Context(), 2024)
	must(t, err)
	defer conn.Close()
	if got, err := io.ReadAll(conn); string(got) != "port 2024" {
		t.Errorf("the guest said %q (%v)", got, err)
	}
	if !vmmIsRunning(t, m) {
		t.Error("the VMM doesn't hold the disk's lock")
	}
}

func TestStartFailsAndLeavesNothing(t *testing.T) {
	for fault, says := range map[string]string{
		"exit at start":           "exited while booting",
		"exit at /actions":        "no answer from Firecracker to PUT /actions",
		"hang at start":           "too slow",
		"hang at /boot-source":    "too slow",
		"refuse at /drives/disk1": `PUT /drives/disk1 was refused by Firecracker: no \x1b[2Jway`,
		"html at /machine-config": "500 Internal Server Error",
		"flood at /actions":       "no answer from Firecracker",
		"link at /vsock":          "is not a socket",
	} {
		t.Run(fault, func(t *testing.T) {
			limit := time.Minute
			if strings.HasPrefix(fault, "hang") {
				limit = 500 * time.Millisecond
			}
			ctx, cancel := context.WithTimeoutCause(t.Context(), limit, errors.New("too slow"))
			defer cancel()
			d, m := fakeMachine(t, fault)
			if _, err := d.Start(ctx, m); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
			if _, err := os.Stat(m.Dir); err == nil || vmmIsRunning(t, m) {
				t.Error("the VMM or its directory is left")
			}
		})
	}
}

// A host that dies between the launch and the last request leaves a Firecracker that will never boot.
func TestHalfStartedVMIsNotAdopted(t *testing.T) {
	d, m := fakeMachine(t, "")
	vm, _, err := d.launch(m)
	must(t, err)
	vm.Release()
	if vm, err := vmm.Adopt(m.Dir); vm != nil {
		vm.Kill()
		t.Error("the half-started VM was adopted")
	} else if err != nil || vmmIsRunning(t, m) {
		t.Errorf("the VMM is still running (%v)", err)
	}
}

// A VM that was adopted may run in a Firecracker that waxvm would no longer start.
func TestOlderFirecrackerSavesNoMemory(t *testing.T) {
	d, m := fakeMachine(t, "old at /version")
	vm, err := d.Start(t.Context(), m)
	must(t, err)
	defer func() { vm.Kill(); <-vm.Done() }()
	if _, err := Monitor(vm).Save(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "put the session to sleep") {
		t.Errorf("got %v", err)
	}
	if requests, _ := os.ReadFile(m.Console.Name()); strings.Contains(string(requests), "Paused") {
		t.Errorf("the VM was stopped:\n%s", requests)
	}
}
