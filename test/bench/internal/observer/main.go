//go:build linux

// Observer is an init that starts a copy of itself, and then executes the real init. The copy stays outside the
// seal. It answers each connection to its vsock port with one line about all other processes: their number, their
// summed PSS in KiB, and how often their threads have gone to sleep.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	port     = 3100
	realInit = "/waxvm-init"
)

func main() {
	switch {
	case os.Getenv("waxvm") != "guest" || os.Getppid() > 1:
		log.Fatal("refusing to run, as this is not the init of a waxvm guest")
	case os.Getpid() == 1:
		_, err := syscall.ForkExec(os.Args[0], os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
		check(err)
		check(syscall.Exec(realInit, os.Args, os.Environ()))
	}
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	check(err)
	check(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: port}))
	check(unix.Listen(listener, 1))
	for {
		fd, _, err := unix.Accept(listener)
		check(err)
		conn := os.NewFile(uintptr(fd), "vsock")
		fmt.Fprintln(conn, survey())
		conn.Close()
	}
}

func survey() string {
	var processes, pss, sleeps int
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		kib := field(dir+"/smaps_rollup", "Pss:")
		if kib == 0 || filepath.Base(dir) == strconv.Itoa(os.Getpid()) {
			continue // a kernel thread, or this process
		}
		processes++
		pss += kib
		threads, _ := filepath.Glob(dir + "/task/*/status")
		for _, status := range threads {
			sleeps += field(status, "voluntary_ctxt_switches:")
		}
	}
	return fmt.Sprint(processes, pss, sleeps)
}

// field returns the number on the line that starts with name, or zero.
func field(path, name string) (n int) {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), "\n"+name)
	_, _ = fmt.Sscan(rest, &n)
	return n
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
