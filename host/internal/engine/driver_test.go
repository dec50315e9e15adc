//go:build linux

package engine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	for _, name := range []string{"WAXVM_VMM", "WAXVM_ACCEL", "WAXVM_JAIL", "WAXVM_FIRECRACKER"} {
		t.Setenv(name, "")
	}
	noKVM := errors.New("no svm")
	for _, c := range []struct {
		config    Config
		kvm       error
		installed string // the version of the Firecracker on PATH, which has no jailer
		want      string
	}{
		{Config{}, nil, "1.16.1", "firecracker with kvm: KVM is usable and Firecracker 1.16.1 is installed"},
		{Config{}, nil, "", "qemu with kvm: KVM is usable but Firecracker is not installed"},
		{Config{}, nil, "1.16.0", "qemu with kvm: KVM is usable but /"},
		{Config{}, noKVM, "1.16.1", "qemu with tcg: no svm"},
		{Config{Accel: "tcg"}, nil, "1.16.1", "qemu with tcg: emulation was asked for"},
		{Config{VMM: "qemu"}, nil, "1.16.1", "qemu with kvm: KVM is usable and QEMU was asked for"},
		{Config{Accel: "kvm"}, noKVM, "1.16.1", "KVM was asked for, but no svm"},
		{Config{VMM: "firecracker"}, noKVM, "1.16.1", "needs KVM, but no svm"},
		{Config{VMM: "firecracker", Accel: "tcg"}, nil, "1.16.1", "needs KVM, but emulation was asked for"},
		{Config{VMM: "firecracker"}, noKVM, "1.16.0", "older than 1.16.1"},
		{Config{VMM: "firecracker"}, nil, "", "error: there is no Firecracker"},
		{Config{Firecracker: "/nosuch"}, nil, "1.16.1", "error: there is no Firecracker"},
		{Config{Jail: "required"}, nil, "1.16.1", "error: WAXVM_JAIL is required"},
		{Config{Jail: "required"}, noKVM, "1.16.1", "guests would run in QEMU because no svm"},
		{Config{Jail: "off"}, nil, "1.16.1", "; the jail was turned off"},
		{Config{Jail: "yes"}, nil, "1.16.1", "set WAXVM_JAIL to required or off"},
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		if c.installed != "" {
			if err := os.WriteFile(filepath.Join(dir, "firecracker"), []byte("#!/bin/sh\necho Firecracker v"+c.installed), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		choice := choose(t.Context(), c.config, func() error { return c.kvm })
		got := fmt.Sprintf("%s with %s: %s; %s", choice.VMM, choice.Accel, choice.VMMReason, choice.JailReason)
		if choice.err != nil {
			got = "error: " + choice.err.Error()
		}
		if !strings.Contains(got, c.want) || choice.Jailed {
			t.Errorf("for %+v\ngot %q", c, got)
		}
	}
}
