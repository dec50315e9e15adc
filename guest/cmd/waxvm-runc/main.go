//go:build linux

// Waxvm-runc stands in front of runc and crun in a session with containers, to make each container trust the gateway.
// It has no more rights than the engine that runs it.
package main

import (
	"fmt"
	"os"

	"github.com/waxvm/waxvm/guest/internal/ociruntime"
)

func main() {
	fmt.Fprintln(os.Stderr, "waxvm:", ociruntime.Exec(os.Args))
	os.Exit(1)
}
