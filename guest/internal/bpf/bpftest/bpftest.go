//go:build linux

// Package bpftest runs classic BPF programs in tests, without the kernel.
package bpftest

import (
	"testing"

	netbpf "golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Run returns a filter's verdict on the input. Words are loaded in big-endian order, as from a packet.
func Run(t *testing.T, filter []unix.SockFilter, input []byte) uint32 {
	t.Helper()
	var program []netbpf.Instruction
	for _, in := range filter {
		program = append(program, netbpf.RawInstruction{Op: in.Code, Jt: in.Jt, Jf: in.Jf, K: in.K}.Disassemble())
	}
	vm, err := netbpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	verdict, err := vm.Run(input)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(verdict)
}
