//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
)

// CheckKVM returns nil if KVM can run guests of an architecture. Otherwise the error says why it can't.
func CheckKVM(arch string) error {
	if arch != runtime.GOARCH {
		return fmt.Errorf("the guest kernel is for %s and this machine is %s; for KVM, name assets for %[2]s in WAXVM_ASSETS", arch, runtime.GOARCH)
	}
	return checkKVM(arch, "/proc/cpuinfo", "/dev/kvm")
}

// checkKVM checks an x86-64 CPU's flags before it opens the device, since inside some VMs the device opens
// and yet every guest hangs. On arm64 the device is enough, since the kernel creates it only if KVM works.
func checkKVM(arch, cpuinfo, device string) error {
	advice := "use a machine that starts Linux at EL2, such as a bare-metal one"
	if arch == "amd64" {
		advice = "load the kvm_intel or kvm_amd module"
		text, err := os.ReadFile(cpuinfo)
		if err != nil {
			return err
		}
		if words := strings.Fields(string(text)); !slices.Contains(words, "vmx") && !slices.Contains(words, "svm") {
			return errors.New("the CPU has no vmx or svm flag; turn on virtualization in the firmware, or nested virtualization if this is a VM")
		}
	}
	kvm, err := os.OpenFile(device, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is missing; %s, or pass the device to this container", device, advice)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s can't be opened by this user; run `sudo usermod -aG kvm $USER` and log in again", device)
	case err != nil:
		return err
	}
	return kvm.Close()
}
