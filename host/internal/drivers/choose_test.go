//go:build linux

package drivers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	noKVM := errors.New("no svm")
	for _, c := range []struct {
		settings  Settings
		kvm       error
		installed string // the version of the Firecracker on PATH, which has no jailer
		want      string
	}{
		{Settings{}, nil, "1.16.1", "firecracker with kvm: KVM is usable and Firecracker 1.16.1 is installed"},
		{Settings{}, nil, "", "qemu with kvm: KVM is usable but Firecracker is not installed"},
		{Settings{}, nil, "1.16.0", "qemu with kvm: KVM is usable but /"},
		{Settings{}, noKVM, "1.16.1", "qemu with tcg: no svm"},
		{Settings{Accel: "tcg"}, nil, "1.16.1", "qemu with tcg: emulation was asked for"},
		{Settings{VMM: "qemu"}, nil, "1.16.1", "qemu with kvm: KVM is usable and QEMU was asked for"},
		{Settings{Accel: "kvm"}, noKVM, "1.16.1", "KVM was asked for, but no svm"},
		{Settings{VMM: "firecracker"}, noKVM, "1.16.1", "needs KVM, but no svm"},
		{Settings{VMM: "firecracker", Accel: "tcg"}, nil, "1.16.1", "needs KVM, but emulation was asked for"},
		{Settings{VMM: "firecracker"}, noKVM, "1.16.0", "older than 1.16.1"},
		{Settings{VMM: "firecracker"}, nil, "", "error: there is no Firecracker"},
		{Settings{Firecracker: "/nosuch"}, nil, "1.16.1", "error: there is no Firecracker"},
		{Settings{Jail: "required"}, nil, "1.16.1", "error: WAXVM_JAIL is required"},
		{Settings{Jail: "required"}, noKVM, "1.16.1", "guests would run in QEMU because no svm"},
		{Settings{Jail: "off"}, nil, "1.16.1", "; the jail was turned off"},
		{Settings{Jail: "yes"}, nil, "1.16.1", "set WAXVM_JAIL to required or off"},
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		if c.installed != "" {
			if err := os.WriteFile(filepath.Join(dir, "firecracker"), []byte("#!/bin/sh\necho Firecracker v"+c.installed), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		choice := choose(t.Context(), c.settings, func() error { return c.kvm })
		got := fmt.Sprintf("%s with %s: %s; %s", choice.VMM, choice.Accel, choice.VMMReason, choice.JailReason)
		if choice.Err != nil {
			got = "error: " + choice.Err.Error()
		}
		if !strings.Contains(got, c.want) || choice.Jailed {
			t.Errorf("for %+v\ngot %q", c, got)
		}
	}
}
