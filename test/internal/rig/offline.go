//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Offline makes a network namespace that has only loopback, until the test ends. It needs no privilege.
// It returns the words that run a command in that namespace when they come before it.
func Offline(t *testing.T) []string {
	holder := exec.Command("unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo ready && exec cat")
	holder.Stderr = os.Stderr
	hold, inErr := holder.StdinPipe()
	said, outErr := holder.StdoutPipe()
	Must(t, errors.Join(inErr, outErr, holder.Start()))
	t.Cleanup(func() { Must(t, errors.Join(hold.Close(), holder.Wait())) })
	WantNext(t, said, "ready\n")
	return []string{"nsenter", fmt.Sprint("--target=", holder.Process.Pid), "--user", "--net", "--preserve-credentials"}
}
