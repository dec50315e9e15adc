//go:build linux

package test

import (
	"crypto/rand"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestCLICallsLoseNothing(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev", "--disk", "256M")

	t.Run("the writes of a call without an ID", func(t *testing.T) {
		c, mark := c.in(t), rand.Text()
		disk, err := os.Open(sessionPath(c.dir, "dev", "disk.img"))
		must(t, err)
		defer disk.Close()
		c.ok("exec", "dev", "--", "sh", "-c", "echo "+mark+" >/root/mark")
		deadline := time.Now().Add(20 * time.Second) // left alone, Linux writes a page out after 30
		pollUntil(t, "the write is on the disk", func() bool {
			late := time.Now().After(deadline)
			found := holdsText(t, []*io.SectionReader{io.NewSectionReader(disk, 0, 256<<20)}, mark)
			if late && !found {
				t.Fatal("the write was not flushed")
			}
			return found
		})
	})

	t.Run("input that a signal cuts", func(t *testing.T) {
		c := c.in(t)
		for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			call := []string{"exec", "dev", "--id", "cut-" + strconv.Itoa(i), "-i", "--", "cat"}
			p := startStoppable(c.cli, call...)
			_, err := p.stdin.Write([]byte("half\n"))
			must(t, err)
			p.awaitLine("half")
			must(t, p.Process.Signal(signal))
			p.stdin.Close() // as a producer does that dies of the same signal
			if got := p.wait(); got.status != 128+int(signal) {
				t.Errorf("after %v, got %#v", signal, got)
			}
			retry := c.start(c.command(call...))
			_, err = retry.stdin.Write([]byte("half\nand half\n"))
			must(t, err)
			retry.stdin.Close()
			retry.wait().expect(t, cliResult{stdout: "half\nand half\n"})
		}
	})

	t.Run("a replay with a hole", func(t *testing.T) {
		c := c.in(t)
		call := []string{"-q", "exec", "dev", "--id", "big", "--", "head", "-c", "9M", "/dev/zero"}
		if got := c.ok(call...); len(got) != 9<<20 {
			t.Errorf("the first run printed %d bytes", len(got))
		}
		for _, args := range [][]string{call, {"-q", "attach", "dev", "big", "--json"}} {
			if got := c.run(args...); got.status != 125 || !strings.Contains(got.stderr, "no longer kept") || got.stdout == "" {
				t.Errorf("waxvm %q exited %d, and said %q", args, got.status, got.stderr)
			}
		}
	})

	t.Run("a shell that loses state", func(t *testing.T) {
		got := c.in(t).run("-q", "exec", "dev", "--shell", "main", "--", "cd /srv; exec true")
		got.expectFailure(t, 0, `the shell "main" is as it was`)
	})
}
