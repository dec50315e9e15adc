//go:build linux

package calls

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
)

// pumpOutput copies one of the process's streams into the call's output, until endOutput. After that it discards
// whatever background processes write, so that they don't get SIGPIPE.
func (c *call) pumpOutput(file *os.File, stderr bool) {
	defer file.Close()
	raw, err := file.SyscallConn()
	var n int
	var discard, enlarged bool
	for err == nil && !discard && c.waitForWindow() {
		err = raw.Read(func(fd uintptr) bool {
			c.readMu.Lock()
			defer c.readMu.Unlock()
			if discard = c.outputEnded; discard {
				return true
			}
			var err error
			if n, err = c.collect(int(fd), largeChunk(), stderr); n > smallChunk && !enlarged {
				enlarged = true
				tenantns.EnlargePipe(int(fd))
			}
			return !errors.Is(err, unix.EAGAIN)
		})
		if err == nil && !discard && n <= 0 {
			// Closing a terminal now would send SIGHUP to a process that has only closed its streams.
			c.wait(context.Background(), func() bool { return c.exited })
			return
		}
	}
	_, _ = io.Copy(io.Discard, file)
}

// endOutput completes the call's output with all that has been written so far. The main process has exited.
func (c *call) endOutput(files []*os.File) {
	for i, file := range files {
		c.collectBacklog(file, i == 1)
	}
	c.readMu.Lock()
	defer c.readMu.Unlock()
	c.outputEnded = true
}

// collectBacklog copies everything that has been written to a stream so far into the call's output.
func (c *call) collectBacklog(file *os.File, stderr bool) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // fails if pumpOutput has reached the end and closed the file
		c.readMu.Lock()
		defer c.readMu.Unlock()
		for left := c.backlog(int(fd)); left > 0; {
			n, _ := c.collect(int(fd), left, stderr)
			if n <= 0 {
				break
			}
			left -= n
		}
	})
}

// waitForWindow waits while the output's window is full. It returns false if the main process has exited.
func (c *call) waitForWindow() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.waitLocked(context.Background(), func() bool { return c.exited || !c.out.full() })
	return !c.exited
}

// collect reads once, at most limit bytes, into the call's output. The caller holds c.readMu.
func (c *call) collect(fd, limit int, stderr bool) (int, error) {
	waiting, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
	buffer := bulk.Pool.Get(min(max(waiting, smallChunk), limit, largeChunk()))
	n, err := unix.Read(fd, *buffer)
	if n <= 0 {
		bulk.Pool.Put(buffer)
		return n, err
	}
	*buffer = (*buffer)[:n]
	c.update(func() {
		if c.service {
			c.keepLastWords(*buffer)
		}
		c.out.add(buffer, stderr)
		if c.isHarness() {
			c.harness.logOutput()
		}
		c.trimOutput()
	})
	return n, nil
}

// backlog returns an upper bound on the unread bytes in a stream. For a pipe, the bound is exact.
func (c *call) backlog(fd int) int {
	if c.terminal != nil {
		return 128 << 10 // TIOCINQ misses some of a terminal's buffers, which together hold less than this
	}
	n, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
	return n
}
