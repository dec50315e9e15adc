// Mkdisk builds an image from a source, for the Makefile.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/waxvm/waxvm/rootfs"
)

func main() {
	platform := flag.String("platform", "", "as in rootfs.Options")
	flag.Parse()
	if flag.NArg() != 2 {
		fmt.Fprintln(os.Stderr, "usage: mkdisk [-platform OS/CPU] IMAGE SOURCE")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	_, err := rootfs.Build(ctx, flag.Arg(0), flag.Arg(1), rootfs.Options{Platform: *platform})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mkdisk:", err)
		os.Exit(1)
	}
}
