//go:build linux

// Package bpf assembles classic BPF programs, for seccomp and for socket filters, with labels in place of
// jump offsets. The assembler in golang.org/x/net/bpf has no labels.
package bpf

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// Next is the jump target that means the following instruction.
const Next = ""

// An Instruction is one line of a program: a real instruction, or a Label.
type Instruction struct {
	label           string
	code            uint16
	operand         uint32
	ifTrue, ifFalse string
}

// Label names the instruction that follows it.
func Label(name string) Instruction { return Instruction{label: name} }

// LoadWord loads the 32 bits at an offset of the input.
func LoadWord(offset uint32) Instruction {
	return Instruction{code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, operand: offset}
}

// SkipIPv4Header sets the index register to the length of the IPv4 header that starts the input.
func SkipIPv4Header() Instruction {
	return Instruction{code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}
}

// LoadIndexedByte loads the byte at an offset from the index register.
func LoadIndexedByte(offset uint32) Instruction {
	return Instruction{code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, operand: offset}
}

// And keeps those bits of the loaded value that are set in mask.
func And(mask uint32) Instruction {
	return Instruction{code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, operand: mask}
}

// IfEqual jumps to then if the loaded value equals value, and to otherwise if it does not.
func IfEqual(value uint32, then, otherwise string) Instruction {
	return Instruction{code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, operand: value, ifTrue: then, ifFalse: otherwise}
}

// IfAtLeast jumps to then if the loaded value is at least value, and to otherwise if it is less.
func IfAtLeast(value uint32, then, otherwise string) Instruction {
	return Instruction{code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, operand: value, ifTrue: then, ifFalse: otherwise}
}

// Return ends the program with a verdict.
func Return(verdict uint32) Instruction {
	return Instruction{code: unix.BPF_RET | unix.BPF_K, operand: verdict}
}

// Assemble resolves a program's labels. Classic BPF can jump only forward, over at most 255 instructions.
func Assemble(program ...Instruction) ([]unix.SockFilter, error) {
	var instructions []Instruction
	labels := map[string]int{}
	for _, in := range program {
		if in.label == "" {
			instructions = append(instructions, in)
			continue
		}
		if _, defined := labels[in.label]; defined {
			return nil, fmt.Errorf("assemble BPF: the label %q is defined twice", in.label)
		}
		labels[in.label] = len(instructions)
	}
	filter := make([]unix.SockFilter, len(instructions))
	for i, in := range instructions {
		var skips [2]uint8
		for branch, label := range []string{in.ifTrue, in.ifFalse} {
			if label == Next {
				continue
			}
			target, defined := labels[label]
			skip := target - (i + 1)
			if !defined || skip < 0 || skip > math.MaxUint8 || target == len(instructions) {
				return nil, fmt.Errorf("assemble BPF: instruction %d can't jump to %q", i, label)
			}
			skips[branch] = uint8(skip)
		}
		filter[i] = unix.SockFilter{Code: in.code, Jt: skips[0], Jf: skips[1], K: in.operand}
	}
	return filter, nil
}
