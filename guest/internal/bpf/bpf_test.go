//go:build linux

package bpf

import (
	"slices"
	"testing"
)

func TestLabelsBecomeOffsets(t *testing.T) {
	filter, err := Assemble(IfEqual(1, "far", Next), IfAtLeast(2, "near", "far"), Label("near"), Return(0), Label("far"), Return(1))
	if err != nil {
		t.Fatal(err)
	}
	var got [][2]uint8
	for _, in := range filter {
		got = append(got, [2]uint8{in.Jt, in.Jf})
	}
	if want := [][2]uint8{{2, 0}, {0, 1}, {}, {}}; !slices.Equal(got, want) {
		t.Errorf("the offsets are %v, want %v", got, want)
	}
}

func TestBadLabelsAreRefused(t *testing.T) {
	jump, label, end := IfEqual(0, "a", Next), Label("a"), Return(0)
	for name, program := range map[string][]Instruction{
		"undefined":     {jump, end},
		"defined twice": {jump, label, end, label, end},
		"backward":      {label, jump, end},
		"past the end":  {jump, end, label},
		"too far":       slices.Concat([]Instruction{jump}, slices.Repeat([]Instruction{end}, 256), []Instruction{label, end}),
	} {
		if _, err := Assemble(program...); err == nil {
			t.Errorf("%s: the program was accepted", name)
		}
	}
}
