//go:build linux

// Init is PID 1 of a plain guest. It does the least that each baseline needs, and any error ends the VM.
package main

import (
	"log"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/bench/internal/baseline"
)

func main() {
	if os.Getpid() != 1 || os.Getenv("waxvm") != "guest" {
		log.Fatal("refusing to run, as this is not PID 1 of a waxvm guest")
	}
	enterRoot()
	setTimerSlack()
	serveRuns()
	serve(baseline.PortSend, copies(send))
	serve(baseline.PortRelay, copies(relay))
	serve(baseline.PortDiscard, copies(discard))
	serve(baseline.PortStore, copies(store))
	serve(baseline.PortSSH, sshd)
	runtime.Goexit()
}

// enterRoot mounts the plain root disk, and makes it the root directory.
func enterRoot() {
	check(unix.Mount("/dev/vda", "/mnt", "ext4", unix.MS_NOATIME, "noinit_itable"))
	if os.Getenv(baseline.OverlayVariable) != "" {
		mountOverlay()
	}
	check(unix.Mount("/dev", "/mnt/dev", "", unix.MS_BIND, ""))
	check(unix.Chroot("/mnt"))
	check(unix.Chdir("/"))
	check(unix.Mount("proc", "/proc", "proc", 0, ""))
	check(unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"))
	check(os.Mkdir("/run/sshd", 0o755))
}

// mountOverlay covers the plain root with an overlay that has the options of a session's, and that keeps its changes
// on the plain root's disk.
func mountOverlay() {
	for _, dir := range []string{"/mnt/image", "/mnt/upper", "/mnt/work"} {
		check(os.Mkdir(dir, 0o755))
	}
	check(unix.Mount("/dev/vdc", "/mnt/image", "ext4", unix.MS_RDONLY, ""))
	check(unix.Mount("overlay", "/mnt", "overlay", unix.MS_NOATIME,
		"lowerdir=/mnt/image,upperdir=/mnt/upper,workdir=/mnt/work,redirect_dir=on,index=on,xino=on"))
}

// setTimerSlack gives this init the same timer slack as the product's, so that Go's runtime wakes it as rarely.
func setTimerSlack() {
	threads, err := os.ReadDir("/proc/self/task")
	check(err)
	for _, thread := range threads {
		check(os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", []byte("4000000"), 0))
	}
}

// serve accepts one connection on a port, and passes it to handle as a blocking file. The socket's buffer is as
// large as the product's.
func serve(port uint32, handle func(conn *os.File)) {
	const buffer = 2 << 20
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(err)
	check(unix.SetsockoptUint64(listener, unix.AF_VSOCK, unix.SO_VM_SOCKETS_BUFFER_MAX_SIZE, buffer))
	check(unix.SetsockoptUint64(listener, unix.AF_VSOCK, unix.SO_VM_SOCKETS_BUFFER_SIZE, buffer))
	check(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: port}))
	check(unix.Listen(listener, 1))
	go func() {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		check(err)
		handle(os.NewFile(uintptr(fd), "vsock"))
	}()
}

// sshd serves SSH on a connection, without PAM or anything else that a distribution's configuration adds to a
// login.
func sshd(conn *os.File) {
	cmd := exec.Command("/usr/sbin/sshd", "-i", "-f", os.DevNull)
	cmd.Stdin, cmd.Stdout = conn, conn
	_ = cmd.Run() // the client reports a failure
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
