//go:build linux

// Waxvm-init is PID 1 of a waxvm guest. It mounts the disks, seals itself off from the tenant,
// and serves the host over vsock.
package main

import (
	"os"
	"runtime"

	"github.com/waxvm/waxvm/guest/internal/machine"
)

// Some goroutines change their thread's namespaces or IDs, and then let the thread die. Locking main to the
// main thread keeps them off it.
func init() { runtime.LockOSThread() }

func main() { os.Exit(machine.Main()) }
