//go:build linux

package kube

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

// Isolate makes sure that this process and its children have no network but loopback. It needs no privilege.
// If there is another network, Isolate executes the program again from its start, in a new network namespace,
// and returns only on an error. So call it before doing anything that must not happen twice.
func Isolate() error {
	if isolated, err := onlyLoopback(); isolated || err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	prefix := []string{"unshare", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	if os.Geteuid() != 0 {
		// The user keeps its ID, and has capabilities only until loopback is up.
		prefix = slices.Insert(prefix, 1, "--map-current-user", "--keep-caps")
		prefix = append(prefix, "setpriv", "--inh-caps=-all", "--ambient-caps=-all")
	}
	return fmt.Errorf("execute unshare: %w", syscall.Exec(unshare, slices.Concat(prefix, []string{self}, os.Args[1:]), os.Environ()))
}

// onlyLoopback reports whether no interface is up except for loopback.
func onlyLoopback() (bool, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
	}), nil
}
