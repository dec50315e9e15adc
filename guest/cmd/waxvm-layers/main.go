//go:build linux

// Waxvm-layers works on the layers of the tenant's root as they are stored, for a session that keeps checkpoints.
// Only the init runs it, outside the tenant's namespaces. It is a program of its own so that other sessions never load it.
//
//	waxvm-layers copy FROM TO NAME...   copies those entries of one directory to another, exactly
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/waxvm/waxvm/guest/internal/keep"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 3 && args[0] == "copy" {
		return keep.CopyLayers(args[1], args[2], args[3:])
	}
	return errors.New("waxvm-layers: only waxvm-init starts this program")
}
