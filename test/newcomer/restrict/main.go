//go:build linux

// Restrict runs a command under Ubuntu 24.04's rule: only a process with CAP_SYS_ADMIN can have a user namespace.
// Ubuntu applies that rule with AppArmor. This program needs only seccomp, and root.
package main

import (
	"errors"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: restrict COMMAND [ARG...]")
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is for the command
	runtime.LockOSThread()                               // the filter is on one thread, which starts the command
	listener, err := installFilter()
	if err != nil {
		log.Fatal("restrict: ", err)
	}
	go answer(listener)

	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		log.Fatal("restrict: ", err)
	}
	os.Exit(cmd.ProcessState.ExitCode())
}

// installFilter makes each unshare or clone that asks for a user namespace wait for an answer on the listener.
func installFilter() (listener uintptr, _ error) {
	const numberOffset, flagsOffset = 0, 16 // in struct seccomp_data
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: numberOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.SYS_UNSHARE, SkipTrue: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.SYS_CLONE, SkipFalse: 3},
		bpf.LoadAbsolute{Off: flagsOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: unix.CLONE_NEWUSER, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	})
	if err != nil {
		return 0, err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	// Without SPEC_ALLOW, some kernels would slow the command down with further mitigations.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, os.NewSyscallError("seccomp", errno)
	}
	return listener, nil
}

// These are the kernel's struct seccomp_notif and struct seccomp_notif_resp.
type (
	request struct {
		id  uint64
		pid int32
		_   [68]byte
	}
	response struct {
		id    uint64
		_     int64
		errno int32
		flags uint32
	}
)

func answer(listener uintptr) {
	for {
		var asked request
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&asked)))
		if errors.Is(errno, unix.EINTR) || errors.Is(errno, unix.ENOENT) { // or the caller has gone
			continue
		}
		if errno != 0 {
			log.Fatal("restrict: receive a request: ", errno)
		}
		reply := response{id: asked.id, errno: -int32(unix.EPERM)}
		if isAdmin(asked.pid) {
			reply = response{id: asked.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply))) // the caller may have gone
	}
}

func isAdmin(pid int32) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: pid}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}
