//go:build linux

// Plain runs a guest that has none of waxvm in it, on the product's VMM, for the benchmarks to compare with.
// It prints the path of the VM's vsock socket and the time of its launch, in Unix nanoseconds. The VM
// runs until stdin ends, and its console is stderr.
//
//	plain -dir DIR -assets DIR -kernel FILE -disk FILE
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

func main() {
	log.SetFlags(0)
	m := vmm.Machine{Console: os.Stderr}
	dir := flag.String("dir", "", "a `directory` for the VM's state")
	assets := flag.String("assets", "", "the `directory` of assets")
	flag.StringVar(&m.Kernel, "kernel", "", "the kernel's `file`")
	flag.StringVar(&m.Initrd, "initrd", "", "its initial RAM disk's `file`, if it needs one")
	flag.Func("disk", "the next disk's `file`; only the first is writable", func(path string) error {
		m.Disks = append(m.Disks, vmm.Disk{Path: path, Writable: len(m.Disks) == 0})
		return nil
	})
	flag.IntVar(&m.CPUs, "cpus", 1, "how many CPUs")
	flag.Int64Var(&m.Memory, "memory", 512<<20, "how many `bytes` of memory")
	flag.Parse()
	if err := run(*dir, *assets, m); err != nil {
		log.Fatal(err)
	}
}

func run(dir, assets string, m vmm.Machine) error {
	e, err := engine.Open(engine.Config{Dir: dir, Assets: assets, Throwaway: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer e.Close()
	m.Dir = filepath.Join(dir, "vm")
	m.Tether = m.Dir
	if err := os.Mkdir(m.Dir, 0o700); err != nil {
		return err
	}
	began := time.Now()
	vm, err := e.Driver().Start(context.Background(), m)
	if err != nil {
		return err
	}
	fmt.Printf("%q %d\n", filepath.Join(m.Dir, vmm.SocketName), began.UnixNano())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		vm.Kill()
	}()
	<-vm.Done()
	return nil
}
