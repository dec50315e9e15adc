package daemon

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strconv"
	"time"
)

// passedListener returns the socket that systemd passed to this process, or nil if there is none. systemd keeps the socket
// open across a restart, so clients wait for the next daemon rather than start one of their own.
func passedListener() (net.Listener, error) {
	const firstFD = 3
	if os.Getenv("LISTEN_PID") != strconv.Itoa(os.Getpid()) || os.Getenv("LISTEN_FDS") != "1" {
		return nil, nil
	}
	file := os.NewFile(firstFD, "the socket from systemd")
	defer file.Close()
	return net.FileListener(file)
}

// machineIsStopping reports whether this process is a service of a systemd that is shutting down.
func machineIsStopping() bool {
	if os.Getenv("INVOCATION_ID") == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // it exits nonzero in every state but "running"
	return string(state) == "stopping\n"
}
