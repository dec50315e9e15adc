package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/plain"
	"github.com/waxvm/waxvm/test/internal/replica"
)

// floor returns the side that boots a session's VM and kernel into an init that does nothing.
func (b *bench) floor(ctx context.Context) (side, error) {
	init, err := fixture.Program(ctx, "test/bench/internal/nothing", "-E main.start")
	if err != nil {
		return nil, err
	}
	disk, boot := filepath.Join(b.scratch, "floor-disk.img"), filepath.Join(b.scratch, "floor-boot.img")
	if err := errors.Join(
		os.WriteFile(disk, make([]byte, 1<<20), 0o600), // in place of the session's disk, and never mounted
		fixture.Disk(ctx, boot, fixture.Files{"dev/": nil, "init": init}),
	); err != nil {
		return nil, err
	}
	guest := replica.Guest{Kernel: b.asset("vmlinux"), Disks: []string{disk, boot, b.asset("base.img")}}
	return func() (time.Duration, error) { return b.timeToInit(ctx, guest) }, nil
}

// timeToInit boots a guest, and returns the time from the VMM's launch to the first byte that its init prints.
func (b *bench) timeToInit(ctx context.Context, guest replica.Guest) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, plain.Timeout)
	defer cancel()
	dir, err := os.MkdirTemp(b.scratch, "floor-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	console, serial, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer console.Close()
	vm, err := b.defaultVM.Start(ctx, dir, guest, serial)
	serial.Close()
	if err != nil {
		return 0, err
	}
	defer vm.Kill()
	err = awaitInit(console)
	return time.Since(vm.Launched), err
}

// awaitInit reads the console until a line starts with "!". It doesn't wait for the end of the line,
// because a serial port is slow.
func awaitInit(console io.Reader) error {
	r := bufio.NewReader(console)
	var log []byte
	for {
		b, err := r.ReadByte()
		if err != nil {
			return fmt.Errorf("the VM never reached its init: %q", log)
		}
		if b == '!' && (len(log) == 0 || log[len(log)-1] == '\n') {
			return nil
		}
		log = append(log, b)
	}
}
