// Package vsockcmd is the waxvm-vsock program. It confines its process with seccomp, and then runs the device
// of package vhostvsock.
package vsockcmd

import (
	"fmt"
	"os"

	"github.com/waxvm/waxvm/host/internal/vhostvsock"
)

const (
	qemuFD     = 3
	listenerFD = 4
)

// Main serves the device until QEMU exits, and returns the exit status.
func Main() int {
	if len(os.Args) > 1 {
		return usage("takes no arguments")
	}
	if err := vhostvsock.CheckSockets(qemuFD, listenerFD); err != nil {
		return usage(err.Error())
	}
	err := confine()
	if err == nil {
		err = vhostvsock.Serve(qemuFD, listenerFD)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "waxvm-vsock:", err)
		return 1
	}
	return 0
}

// usage reports that the program was not started by waxvm, and returns the exit status for that.
func usage(problem string) int {
	fmt.Fprintf(os.Stderr, "waxvm-vsock: %s\nwaxvm starts this program for each QEMU guest; run waxvm instead.\n", problem)
	return 2
}
