package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/waxvm/waxvm/test/internal/fixture"
)

// A plainRoot is a directory that test/bench/plain-root has made.
type plainRoot string

// makePlainRoot turns a tar into an ordinary root disk. With none, that is a Debian server's.
func makePlainRoot(ctx context.Context, tar ...string) (plainRoot, error) {
	cmd := exec.CommandContext(ctx, "test/bench/plain-root", tar...)
	cmd.Stderr = os.Stderr
	dir, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("make a plain root: %w", err)
	}
	return plainRoot(bytes.TrimSpace(dir)), nil
}

func (r plainRoot) file(name string) string { return filepath.Join(string(r), name) }

// A plainSpec describes a guest with none of waxvm in it, on the same VMM as the sessions.
type plainSpec struct {
	root  plainRoot // a copy of its disk is the guest's vda, and unless there is an init, its root
	init  []byte    // a program to run instead of the root's own, from a read-only vdb that has /dev and /mnt
	flags []string  // for host/internal/plain; without them, it has our kernel and a session's default size
}

// A plainGuest is one that has been launched.
type plainGuest struct {
	launched time.Time
	root     plainRoot
	dir      string
	socket   string
	exited   chan struct{}
}

// plainPatience is how long a plain guest has to answer.
const plainPatience = 2 * time.Minute

// withPlain lends use a plain guest that has just begun to boot.
func (b *bench) withPlain(ctx context.Context, spec plainSpec, use func(*plainGuest) error) (err error) {
	g := &plainGuest{root: spec.root, exited: make(chan struct{})}
	if g.dir, err = os.MkdirTemp(b.scratch, "plain-"); err != nil {
		return err
	}
	defer os.RemoveAll(g.dir)
	runner, disk := filepath.Join(g.dir, "plain"), filepath.Join(g.dir, "root.img")
	if err := fixture.Build(ctx, runner, "host/internal/plain"); err != nil {
		return err
	}
	// The copy is flushed, or else the guest's first fsync would wait for that.
	if output, err := exec.CommandContext(ctx, "sh", "-c", `cp --sparse=always "$0" "$1" && sync "$1"`, spec.root.file("root.img"), disk).CombinedOutput(); err != nil {
		return fmt.Errorf("copy the root disk: %w: %s", err, output)
	}
	console, err := os.Create(filepath.Join(g.dir, "console.log"))
	if err != nil {
		return err
	}
	defer console.Close()

	cmd := exec.CommandContext(ctx, runner, "-dir", g.dir, "-assets", b.assets, "-kernel", filepath.Join(b.assets, "vmlinux"), "-disk", disk)
	cmd.Args = append(cmd.Args, spec.flags...)
	if spec.init == nil {
		cmd.Env = append(os.Environ(), "WAXVM_KERNEL_ARGS=root=/dev/vda rw init=/sbin/init "+os.Getenv("WAXVM_KERNEL_ARGS"))
	} else {
		boot := filepath.Join(g.dir, "boot.img")
		if err := fixture.Disk(ctx, boot, fixture.Files{"dev/": nil, "mnt/": nil, "init": spec.init}); err != nil {
			return err
		}
		cmd.Args = append(cmd.Args, "-disk", boot)
	}
	cmd.Stderr = console
	if err = g.run(cmd, use); err != nil {
		log, _ := os.ReadFile(console.Name())
		return fmt.Errorf("%w; the end of the plain guest's console:\n%s", err, log[max(0, len(log)-2000):])
	}
	return nil
}

func (g *plainGuest) run(runner *exec.Cmd, use func(*plainGuest) error) error {
	lifeline, inErr := runner.StdinPipe()
	report, outErr := runner.StdoutPipe()
	if err := cmp.Or(inErr, outErr, runner.Start()); err != nil {
		return err
	}
	var nanos int64
	_, err := fmt.Fscanf(report, "%q %d\n", &g.socket, &nanos)
	go func() {
		defer close(g.exited)
		_ = runner.Wait() // the console tells more
	}()
	defer func() {
		lifeline.Close()
		<-g.exited
	}()
	if err != nil {
		return fmt.Errorf("launch a plain guest: %w", err)
	}
	g.launched = time.Unix(0, nanos)
	return use(g)
}

// dial connects to a vsock port, as soon as the guest listens on it.
func (g *plainGuest) dial(ctx context.Context, port int) (*net.UnixConn, error) {
	ctx, cancel := context.WithTimeout(ctx, plainPatience)
	defer cancel()
	for {
		conn, err := dialVsock(g.socket, port)
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("dial port %d: %w", port, errors.Join(ctx.Err(), err))
		case <-g.exited:
			return nil, errors.New("the plain guest has exited")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// dialVsock makes one attempt at a port, through a VM's socket.
func dialVsock(socket string, port int) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(time.Second)) // a request may go unanswered until the guest has its driver
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", port)
	for last := make([]byte, 1); err == nil && last[0] != '\n'; {
		_, err = io.ReadFull(conn, last)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}

// login waits for sshd, and opens the connection that ssh shares. That ends with the guest.
func (g *plainGuest) login(ctx context.Context) error {
	conn, err := g.dial(ctx, 22)
	if err != nil {
		return err
	}
	defer conn.Close()
	socket, err := conn.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	log := filepath.Join(g.dir, "ssh.log")
	// With "-" as its proxy, OpenSSH speaks over its own stdin and stdout, so no relay slows it.
	master := g.sshWith(ctx, "-M", "-N", "-f", "-E", log, "-i", g.root.file("key"), "-o", "ProxyCommand=-", "-o", "IdentityAgent=none",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile="+os.DevNull, "root@guest")
	master.Stdin, master.Stdout = socket, socket
	if err := master.Run(); err != nil {
		said, _ := os.ReadFile(log)
		return fmt.Errorf("log in: %w: %s", err, said)
	}
	return nil
}

// ssh returns a command that runs a line of shell in the guest, over login's connection and no other.
func (g *plainGuest) ssh(ctx context.Context, line ...string) *exec.Cmd {
	return g.sshWith(ctx, "-o", "ProxyCommand=false", "root@guest", strings.Join(line, " "))
}

func (g *plainGuest) sshWith(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", append([]string{"-F", "none", "-o", "BatchMode=yes", "-S", filepath.Join(g.dir, "ssh")}, args...)...)
}
