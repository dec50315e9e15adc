// Command waxvm-vsock is the vsock device of one QEMU virtual machine.
//
// It takes no arguments. waxvm starts it with descriptor 3 connected to QEMU's
// vhost-user character device and descriptor 4 listening for the host's
// connections to the guest. It exits with status 0 when QEMU does.
package main

import (
	"os"

	"github.com/waxvm/waxvm/host/internal/vsockcmd"
)

func main() { os.Exit(vsockcmd.Main()) }
