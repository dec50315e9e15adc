//go:build linux

package calls

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/bulk"
)

// pump moves one stream into the call's output. Once the main process has exited, it takes what was
// written by then and calls drained. Then it discards the rest, so that no leftover gets SIGPIPE.
func (c *call) pump(file *os.File, stderr bool, drained func()) {
	defer file.Close()
	raw, err := file.SyscallConn()
	for err == nil && c.awaitRoom() {
		var ended bool
		err = raw.Read(func(fd uintptr) bool {
			c.reading.Lock()
			defer c.reading.Unlock()
			n, err := c.collect(int(fd), largeChunk(), stderr)
			ended = n <= 0
			return !errors.Is(err, unix.EAGAIN)
		})
		if err == nil && ended {
			drained()
			if c.terminal != nil {
				// Closing it now would hang up a process that has merely closed its streams.
				c.waitUntil(context.Background(), func() bool { return c.exited })
			}
			return
		}
	}
	c.collectBacklog(file, stderr)
	drained()
	_ = file.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, file)
}

// collectBacklog returns once all that has been written to a stream so far is in the call's output.
func (c *call) collectBacklog(file *os.File, stderr bool) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // fails if pump has read to the end, and closed the file
		c.reading.Lock()
		defer c.reading.Unlock()
		for left := c.backlog(int(fd)); left > 0; {
			n, _ := c.collect(int(fd), left, stderr)
			if left -= n; n <= 0 {
				break
			}
		}
	})
}

// awaitRoom holds the process back while a client is behind. It returns false once that has exited.
func (c *call) awaitRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.await(context.Background(), func() bool { return c.exited || !c.out.full() })
	return !c.exited
}

// collect reads once, at most limit bytes, into the call's output. The caller holds c.reading.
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
		c.out.add(buffer, stderr)
		c.trim()
	})
	return n, nil
}

// backlog returns how much can have been written to a stream and not read.
func (c *call) backlog(fd int) int {
	if c.terminal != nil {
		return 128 << 10 // a terminal counts only part of its buffers, which hold less than this
	}
	n, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
	return n
}
