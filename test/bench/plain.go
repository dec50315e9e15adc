package main

import (
	"bytes"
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

	"github.com/waxvm/waxvm/test/bench/internal/replica"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// A plainRoot is a directory that test/bench/plain-root has made.
type plainRoot string

// makePlainRoot turns a tar into an ordinary root disk. Without a tar, it makes the disk of a Debian server.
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

// A plainSpec describes a guest that has none of waxvm in it, in the same VM as a session's.
type plainSpec struct {
	root      plainRoot        // the guest's vda is a copy of its disk
	init      []byte           // if set, a program that runs in place of the root's init, from a read-only vdb with /dev and /mnt
	ownKernel bool             // whether to boot the root's kernel and initrd instead of waxvm's kernel
	vm        replica.Template // if nil, the VM has a session's default size
}

// A plainGuest is a running guest made from a plainSpec.
type plainGuest struct {
	vm   *replica.VM
	root plainRoot
	dir  string
}

// plainTimeout is how long a plain guest has to answer.
const plainTimeout = 2 * time.Minute

// withPlain calls use with a plain guest that has just begun to boot, and then kills the guest.
func (b *bench) withPlain(ctx context.Context, spec plainSpec, use func(*plainGuest) error) error {
	dir, err := os.MkdirTemp(b.scratch, "plain-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	guest, err := b.preparePlain(ctx, spec, dir)
	if err != nil {
		return err
	}
	console, err := os.OpenFile(filepath.Join(dir, "console.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	template := spec.vm
	if template == nil {
		template = b.defaultVM
	}
	vm, err := template.Start(ctx, dir, guest, console)
	if err != nil {
		return fmt.Errorf("launch a plain guest: %w", err)
	}
	defer vm.Kill()
	if err := use(&plainGuest{vm: vm, root: spec.root, dir: dir}); err != nil {
		log, _ := os.ReadFile(console.Name())
		return fmt.Errorf("%w; the end of the plain guest's console:\n%s", err, log[max(0, len(log)-2000):])
	}
	return nil
}

// preparePlain makes a plain guest's disks in dir. The guest has as many disks as a session, even if it uses only one.
func (b *bench) preparePlain(ctx context.Context, spec plainSpec, dir string) (replica.Guest, error) {
	disk := filepath.Join(dir, "root.img")
	// The copy is flushed now, or else the guest's first fsync would have to wait for it.
	copyDisk := exec.CommandContext(ctx, "sh", "-c", `cp --sparse=always "$0" "$1" && sync "$1"`, spec.root.file("root.img"), disk)
	if output, err := copyDisk.CombinedOutput(); err != nil {
		return replica.Guest{}, fmt.Errorf("copy the root disk: %w: %s", err, output)
	}
	guest := replica.Guest{Kernel: b.asset("vmlinux"), Disks: []string{disk, b.asset("boot.img"), b.asset("base.img")}}
	if spec.ownKernel {
		guest.Kernel, guest.Initrd = spec.root.file("vmlinux"), spec.root.file("initrd")
	}
	if spec.init == nil {
		guest.KernelArgs = "root=/dev/vda rw init=/sbin/init"
		return guest, nil
	}
	guest.Disks[1] = filepath.Join(dir, "boot.img")
	return guest, fixture.Disk(ctx, guest.Disks[1], fixture.Files{"dev/": nil, "mnt/": nil, "init": spec.init})
}

// dial connects to a vsock port, as soon as the guest listens on it.
func (g *plainGuest) dial(ctx context.Context, port int) (*net.UnixConn, error) {
	ctx, cancel := context.WithTimeout(ctx, plainTimeout)
	defer cancel()
	for {
		conn, err := dialVsock(g.vm.Socket, port)
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("dial port %d: %w", port, errors.Join(ctx.Err(), err))
		case <-g.vm.Done():
			return nil, errors.New("the plain guest has exited")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// dialVsock makes one attempt to connect to a guest's port, through the VM's socket.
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

// login waits for sshd, and opens a master connection for the method ssh. The connection ends when the guest does.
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
		output, _ := os.ReadFile(log)
		return fmt.Errorf("log in: %w: %s", err, output)
	}
	return nil
}

// ssh returns a command that runs a line of shell in the guest. It fails unless it can use the connection that
// login opened.
func (g *plainGuest) ssh(ctx context.Context, line ...string) *exec.Cmd {
	return g.sshWith(ctx, "-o", "ProxyCommand=false", "root@guest", strings.Join(line, " "))
}

func (g *plainGuest) sshWith(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ssh", append([]string{"-F", "none", "-o", "BatchMode=yes", "-S", filepath.Join(g.dir, "ssh")}, args...)...)
}
