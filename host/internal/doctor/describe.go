//go:build linux

package doctor

import (
	"os"
	"runtime"
	"slices"
	"strings"
)

// A Machine is what a bug report says of the host. Nothing in it identifies one machine or person.
// A field is empty if the machine doesn't tell.
type Machine struct {
	System  string `json:"system"`
	Linux   string `json:"linux"`
	CPU     string `json:"cpu"`
	CPUs    int    `json:"cpus"`
	Memory  string `json:"memory"`
	Virtual bool   `json:"virtual"` // whether an x86-64 host is itself a VM
}

// DescribeMachine describes the machine on which it runs.
func DescribeMachine() Machine { return machineFiles{os.DirFS("/")}.describe() }

func (m machineFiles) describe() Machine {
	return Machine{
		System:  strings.Trim(m.field("etc/os-release", "PRETTY_NAME", "="), `"'`),
		Linux:   m.text("proc/sys/kernel/osrelease"),
		CPU:     m.field("proc/cpuinfo", "model name", ":"),
		CPUs:    runtime.NumCPU(),
		Memory:  m.field("proc/meminfo", "MemTotal", ":"),
		Virtual: slices.Contains(strings.Fields(m.field("proc/cpuinfo", "flags", ":")), "hypervisor"),
	}
}

// field returns the value in the first line of a file that has a name, a separator and a value.
func (m machineFiles) field(path, name, separator string) string {
	for line := range strings.Lines(m.text(path)) {
		if key, value, _ := strings.Cut(line, separator); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
