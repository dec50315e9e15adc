//go:build linux

// Package plain boots guests that have none of waxvm in them, in the same VM as a session's. Benchmarks and tests
// compare sessions with them.
package plain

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
	"github.com/waxvm/waxvm/test/internal/replica"
)

// A Root is a directory that the script "root" has made.
type Root string

// MakeRoot turns a tar into an ordinary root disk. Without a tar, it makes the disk of a Debian server,
// unless WAXVM_TEST_PLAIN_ROOT names one that test/kvm/bench has made beforehand.
func MakeRoot(ctx context.Context, checkout string, tar ...string) (Root, error) {
	if made := os.Getenv("WAXVM_TEST_PLAIN_ROOT"); made != "" && len(tar) == 0 {
		return Root(made), nil
	}
	cmd := exec.CommandContext(ctx, filepath.Join(checkout, "test/internal/plain/root"), tar...)
	cmd.Stderr = os.Stderr
	dir, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("make a plain root: %w", err)
	}
	return Root(bytes.TrimSpace(dir)), nil
}

// File returns the path of one of the directory's files.
func (r Root) File(name string) string { return filepath.Join(string(r), name) }

// A Spec describes a plain guest.
type Spec struct {
	Root       Root   // the guest's vda is a copy of its disk
	Init       []byte // if set, a program that runs in place of the root's init, from a read-only vdb with /dev and /mnt
	OwnKernel  bool   // whether to boot the root's kernel and initrd instead of waxvm's kernel
	Image      string // the read-only vdc; by default, waxvm's base image
	KernelArgs string // are added to the kernel's command line
	VM         replica.Template
	Assets     string // the directory of waxvm's assets
	Scratch    string // a directory for the guest's files, short enough to hold sockets
}

// A Guest is a running guest made from a Spec.
type Guest struct {
	VM   *replica.VM
	root Root
	dir  string
}

// Timeout is how long a plain guest has to answer.
const Timeout = 2 * time.Minute

// With calls use with a plain guest that has just begun to boot, and then kills the guest.
func With(ctx context.Context, spec Spec, use func(*Guest) error) error {
	dir, err := os.MkdirTemp(spec.Scratch, "plain-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	guest, err := prepare(ctx, spec, dir)
	if err != nil {
		return err
	}
	console, err := os.OpenFile(filepath.Join(dir, "console.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	vm, err := spec.VM.Start(ctx, dir, guest, console)
	if err != nil {
		return fmt.Errorf("launch a plain guest: %w", err)
	}
	defer vm.Kill()
	if err := use(&Guest{VM: vm, root: spec.Root, dir: dir}); err != nil {
		log, _ := os.ReadFile(console.Name())
		return fmt.Errorf("%w; the end of the plain guest's console:\n%s", err, log[max(0, len(log)-2000):])
	}
	return nil
}

// prepare makes a plain guest's disks in dir. The guest has as many disks as a session, even if it uses only one.
func prepare(ctx context.Context, spec Spec, dir string) (replica.Guest, error) {
	disk := filepath.Join(dir, "root.img")
	// The copy is flushed now, or else the guest's first fsync would have to wait for it.
	copyDisk := exec.CommandContext(ctx, "sh", "-c", `cp --sparse=always "$0" "$1" && sync "$1"`, spec.Root.File("root.img"), disk)
	if output, err := copyDisk.CombinedOutput(); err != nil {
		return replica.Guest{}, fmt.Errorf("copy the root disk: %w: %s", err, output)
	}
	asset := func(name string) string { return filepath.Join(spec.Assets, name) }
	guest := replica.Guest{Kernel: asset("vmlinux"), KernelArgs: spec.KernelArgs, Disks: []string{disk, asset("boot.img"), cmp.Or(spec.Image, asset("base.img"))}}
	if spec.OwnKernel {
		guest.Kernel, guest.Initrd = spec.Root.File("vmlinux"), spec.Root.File("initrd")
	}
	if spec.Init == nil {
		guest.KernelArgs += " root=/dev/vda rw init=/sbin/init"
		return guest, nil
	}
	guest.Disks[1] = filepath.Join(dir, "boot.img")
	return guest, fixture.Disk(ctx, guest.Disks[1], fixture.Files{"dev/": nil, "mnt/": nil, "init": spec.Init})
}

// Dial connects to a vsock port, as soon as the guest listens on it.
func (g *Guest) Dial(ctx context.Context, port int) (*net.UnixConn, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for {
		conn, err := DialVsock(g.VM.Socket, port)
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("dial port %d: %w", port, errors.Join(ctx.Err(), err))
		case <-g.VM.Done():
			return nil, errors.New("the plain guest has exited")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// DialVsock makes one attempt to connect to a guest's port, through the VM's socket.
func DialVsock(socket string, port int) (*net.UnixConn, error) {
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

// Login waits for sshd, and opens a master connection for the method SSH. The connection ends when the guest does.
func (g *Guest) Login(ctx context.Context) error {
	conn, err := g.Dial(ctx, 22)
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
	master := g.sshWith(ctx, "-M", "-N", "-f", "-E", log, "-i", g.root.File("key"), "-o", "ProxyCommand=-", "-o", "IdentityAgent=none",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile="+os.DevNull, "root@guest")
	master.Stdin, master.Stdout = socket, socket
	if err := master.Run(); err != nil {
		output, _ := os.ReadFile(log)
		return fmt.Errorf("log in: %w: %s", err, output)
	}
	return nil
}

// SSH returns a command that runs a line of shell in the guest. It fails unless it can use the connection that
// Login opened.
func (g *Guest) SSH(ctx context.Context, line ...string) *exec.Cmd {
	return g.sshWith(ctx, "-o", "ProxyCommand=false", "root@guest", strings.Join(line, " "))
}

func (g *Guest) sshWith(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", append([]string{"-F", "none", "-o", "BatchMode=yes", "-S", filepath.Join(g.dir, "ssh")}, args...)...)
}
