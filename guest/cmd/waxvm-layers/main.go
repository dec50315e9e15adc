//go:build linux

// Waxvm-layers works on the layers of the tenant's root as they are stored, for a session that keeps checkpoints.
// Only the init runs it, outside the tenant's namespaces. It is a program of its own so that other sessions never load it.
//
//	waxvm-layers copy FROM TO NAME...   copies those entries of one directory to another, exactly
//	waxvm-layers diff ARG...            answers a wire.DiffRequest
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/keep"
	"github.com/waxvm/waxvm/guest/internal/layerdiff"
	"github.com/waxvm/waxvm/guest/internal/wire"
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
	if len(args) > 0 && args[0] == "diff" {
		return diff(args[1:])
	}
	return errors.New("waxvm-layers: only waxvm-init starts this program")
}

func diff(args []string) error {
	request, err := wire.ParseDiffRequest(args)
	if err != nil {
		return err
	}
	debug.SetMemoryLimit(16 << 20)
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: layerdiff.MaxDescriptors, Max: layerdiff.MaxDescriptors}); err != nil {
		return os.NewSyscallError("setrlimit", err)
	}
	return layerdiff.Run(os.Stdout, request)
}
