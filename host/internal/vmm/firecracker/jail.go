//go:build linux

package firecracker

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// FindJailer returns the path of the jailer beside Firecracker. Its error says why this process can't jail a VM.
// It changes nothing on the host.
func (in Install) FindJailer(ctx context.Context) (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("the jailer needs root; run waxvm as root")
	}
	jailer, err := in.matchingJailer(ctx)
	if err != nil {
		return "", fmt.Errorf("%w; install firecracker and jailer side by side, from one release at %s", err, releases)
	}
	return jailer, checkCgroups()
}

func (in Install) matchingJailer(ctx context.Context) (string, error) {
	// A release's files have names such as firecracker-v1.16.1-x86_64.
	dir, name := filepath.Split(in.Binary)
	suffix, named := strings.CutPrefix(name, Name)
	jailer := dir + "jailer" + suffix
	if _, err := os.Stat(jailer); err != nil || !named {
		jailer = dir + "jailer"
	}
	if _, err := os.Stat(jailer); err != nil {
		return "", fmt.Errorf("%s is missing", jailer)
	}
	version, err := versionOf(ctx, jailer, "Jailer")
	switch {
	case err != nil:
		return "", err
	case version != in.Version:
		return "", fmt.Errorf("%s is version %s, but Firecracker is %s", jailer, version, in.Version)
	case !isStatic(in.Binary):
		return "", fmt.Errorf("%s is not a static program, so it can't run in a jail", in.Binary)
	}
	return jailer, nil
}

func isStatic(path string) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer program.Close()
	return !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// jailName is the jailer's base directory, in the VM's directory.
const jailName = "jail"

// jailRoot returns the path at which the jailer puts a jail's root, relative to the VM's directory.
func jailRoot(program, id string) string { return filepath.Join(jailName, program, id, "root") }

// launchJailed is like launch, but runs the jailer. The jailer executes Firecracker, which therefore has the same
// pid and stdin.
func (d Driver) launchJailed(m vmm.Machine) (vm *vmm.VM, root string, err error) {
	id, cgroup, err := newCgroup(m)
	if err != nil {
		return nil, "", fmt.Errorf("make the jail's cgroup: %w", err)
	}
	user, base := strconv.Itoa(id), filepath.Join(m.Dir, jailName)
	root = filepath.Join(m.Dir, jailRoot(filepath.Base(d.Binary), user))
	vm, err = vmm.Launch(m, d.Choice, vmm.Program{
		Args: append([]string{
			d.Jailer, "--id", user, "--uid", user, "--gid", user, "--exec-file", d.Binary, "--chroot-base-dir", base,
			"--cgroup-version", "2", "--parent-cgroup", filepath.Join(CgroupParent, user), "--",
		}, flags...),
		Mapped: mapped(m),
		Cgroup: cgroup,
		Around: func(start func() error) error {
			return withPrivateMounts(func() error {
				if err := prepareRoot(root, id, m); err != nil {
					return fmt.Errorf("prepare the jail: %w", err)
				}
				return start()
			})
		},
	})
	return vm, root, err
}
