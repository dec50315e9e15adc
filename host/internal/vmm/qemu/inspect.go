//go:build linux

package qemu

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

const (
	vsockDriver = "vhost-user-vsock-pci"
	oldestMajor = 7 // the first version that can run a PC without a keyboard controller
)

// Version returns the version of the QEMU at binary. It fails if that QEMU lacks something that guests need.
func (s System) Version(ctx context.Context, binary string) (string, error) {
	advice := "install a current one (on Debian, apt-get install " + s.debian + ") or name one in WAXVM_QEMU"
	banner, err := vmm.Output(ctx, binary, "-version")
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, advice)
	}
	match := regexp.MustCompile(`QEMU emulator version ((\d+)[\d.]*)`).FindStringSubmatch(banner)
	if match == nil {
		return "", fmt.Errorf("%s is not QEMU; %s", binary, advice)
	}
	if major, _ := strconv.Atoi(match[2]); major < oldestMajor {
		return "", fmt.Errorf("%s is QEMU %s, which is older than %d.0; %s", binary, match[1], oldestMajor, advice)
	}
	if devices, err := vmm.Output(ctx, binary, "-device", "help"); err != nil || !strings.Contains(devices, vsockDriver) {
		return "", fmt.Errorf("%s was built without the device %s; %s", binary, vsockDriver, advice)
	}
	if machines, err := vmm.Output(ctx, binary, "-machine", "help"); err != nil || !slices.Contains(strings.Fields(machines), s.machine) {
		return "", fmt.Errorf("%s lacks the machine %q, which %s has; %s", binary, s.machine, s.program, advice)
	}
	return match[1], nil
}

// Firmware returns the path of the firmware that the QEMU at binary boots guests with, or "" if they need none.
func (s System) Firmware(ctx context.Context, binary string) (string, error) {
	if s.firmware == "" {
		return "", nil
	}
	dirs, err := vmm.Output(ctx, binary, "-L", "help")
	if err != nil {
		return "", err
	}
	for dir := range strings.Lines(dirs) {
		path := filepath.Join(strings.TrimSpace(dir), s.firmware)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("QEMU has no %s: install it (on Debian, apt-get install qemu-system-data)", s.firmware)
}
