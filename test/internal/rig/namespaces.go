//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
)

var userNamespacesRefused = sync.OnceValue(func() bool { return exec.Command("unshare", "--map-root-user", "true").Run() != nil })

// UnshareUser returns the words that run unshare with these arguments, and with a user namespace in which this user is root.
// Ubuntu lets only a process with CAP_SYS_ADMIN make such a namespace. There, sudo lends unshare that capability,
// and the namespace still belongs to this user.
func UnshareUser(args ...string) []string {
	words := append([]string{"unshare", "--map-root-user"}, args...)
	if !userNamespacesRefused() {
		return words
	}
	return append([]string{"sudo", "-n", "setpriv", fmt.Sprint("--reuid=", os.Geteuid()), fmt.Sprint("--regid=", os.Getegid()),
		"--init-groups", "--inh-caps=+sys_admin", "--ambient-caps=+sys_admin"}, words...)
}

// HoldNamespaces runs a script in the namespaces that the unshare command makes, and keeps those until the test ends.
// It returns the ID of a process in them.
func HoldNamespaces(t *testing.T, unshare []string, script string, args ...string) int {
	t.Helper()
	holder := exec.Command(unshare[0], slices.Concat(unshare[1:], []string{"sh", "-ec", script + "; echo $$; exec cat", "sh"}, args)...)
	holder.Stderr = os.Stderr
	hold, inErr := holder.StdinPipe()
	said, outErr := holder.StdoutPipe()
	Must(t, errors.Join(inErr, outErr, holder.Start()))
	t.Cleanup(func() { Must(t, errors.Join(hold.Close(), holder.Wait())) })
	var pid int
	_, err := fmt.Fscanln(said, &pid)
	Must(t, err)
	return pid
}

// Offline makes a network namespace that has only loopback, until the test ends.
// It returns the words that run a command in that namespace when they come before it.
func Offline(t *testing.T) []string {
	pid := HoldNamespaces(t, UnshareUser("--net"), "ip link set lo up")
	return []string{"nsenter", fmt.Sprint("--target=", pid), "--user", "--net", "--preserve-credentials"}
}
