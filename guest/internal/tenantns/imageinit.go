//go:build linux

package tenantns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
	"github.com/waxvm/waxvm/guest/internal/children"
	"github.com/waxvm/waxvm/guest/internal/sysfile"
	"github.com/waxvm/waxvm/guest/internal/systemd"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// An ImageInit is a program in the image that runs as the tenant's PID 1. Without one, that PID 1 idles.
type ImageInit struct {
	Path     string        // empty if there is none
	Grace    time.Duration // how long it has to shut down
	PowerOff func()        // called when the image's init powers off
}

// imageInitFailureFile tells the tenant and the host why the image's init is not running.
const imageInitFailureFile = wire.StagedShared + "/init-failure"

// The image's init is disabled after it has exited maxEarlyExits times in a row, each within
// earlyExitWindow of its start.
const (
	maxEarlyExits   = 3
	earlyExitWindow = 30 * time.Second
)

// waitForImageInit waits for PID 1 to become the image's init. If the exec fails, PID 1 idles, and
// ns.imageInitErr says why.
func (ns *namespaceSet) waitForImageInit() error {
	reply, err := wire.ReadReply(ns.pid1Socket, 1)
	if err != nil {
		return err
	}
	// A successful exec closes the socket.
	if _, err = wire.ReadReply(ns.pid1Socket, 0); !errors.Is(err, io.EOF) {
		ns.imageInitErr = err
		return cgroup.Root.Add(ns.pid1.PID)
	}
	ns.runsImageInit, ns.imageInitStarted = true, time.Now()
	ns.pid1.MarkImageInit()
	if socket := reply[0]; socket != "" {
		ns.systemd = systemd.Watch(ns.pid1, ns.cgroup, socket)
	}
	return ns.raiseOOMScore(ns.spawner)
}

// raiseOOMScore makes the kernel's OOM killer treat each process of a call as 32 MiB larger than it is. The
// processes inherit the setting from their parent, a launcher or the spawner. Without it, a small program that fills a
// tmpfs would get the image's init killed, and everything else with it.
func (ns *namespaceSet) raiseOOMScore(parent *children.Child) error {
	if !ns.runsImageInit {
		return nil
	}
	const extraBytes = 32 << 20
	thousandths := min(1+1000*extraBytes/max(ns.cgroup.Counter("memory.max", ""), 1), 1000)
	return sysfile.Write(fmt.Sprintf("/proc/%d/oom_score_adj", parent.PID), fmt.Sprint(thousandths))
}

// handleImageInitExit acts on how the image's init of a dying set ended: by a power-off, a reboot or a crash.
// The caller holds n.mu.
func (n *Namespaces) handleImageInitExit(ns *namespaceSet) {
	if ns.imageInitStarted.IsZero() {
		return
	}
	began := ns.imageInitStarted
	ns.imageInitStarted = time.Time{} // handle the exit once, even if the next set can't be built
	if ns.systemd != nil {
		ns.systemd.FinishShutdown()
	}
	ns.destroy() // two runs of the image's init must not use the same files at once
	// Inside a PID namespace, reboot(2) kills PID 1. The signal is SIGINT for a power-off and SIGHUP for a
	// restart.
	var status unix.WaitStatus
	if ns.pid1.Wait(cgroup.KillTimeout) {
		status = ns.pid1.Status()
	}
	switch {
	case status.Signal() == unix.SIGINT:
		slog.Info("the tenant powered off")
		n.stopped = true
		n.config.ImageInit.PowerOff()
	case status.Signal() == unix.SIGHUP, time.Since(began) > earlyExitWindow:
		n.earlyExits = 0
	default:
		n.earlyExits++
		if n.earlyExits == maxEarlyExits {
			n.disableImageInit(fmt.Errorf("it ended %d times soon after its start, last with %s", maxEarlyExits, describeExit(status)))
		}
	}
}

func describeExit(status unix.WaitStatus) string {
	if status.Signaled() {
		return "the signal " + unix.SignalName(status.Signal())
	}
	return fmt.Sprint("exit status ", status.ExitStatus())
}

// disableImageInit makes the tenant's PID 1 idle for the rest of this boot, so that calls can repair the
// tenant's files.
func (n *Namespaces) disableImageInit(cause error) {
	message := fmt.Sprintf("%s is not running: %v", n.config.ImageInit.Path, cause)
	slog.Error(message)
	_ = os.WriteFile(imageInitFailureFile, []byte(message+"\n"), 0o444) // the log has the message too
	n.imageInitErr = cause
	n.config.ImageInit.Path = ""
}

// enableImageInit undoes disableImageInit.
func (n *Namespaces) enableImageInit() {
	_ = os.Remove(imageInitFailureFile) // there is usually none
	n.config.ImageInit.Path, n.imageInitErr, n.earlyExits = n.imageInit, nil, 0
}

// ImageInitError returns why Config.ImageInit is not running, or nil.
func (n *Namespaces) ImageInitError() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.imageInitErr
}

// waitForSystemd waits until systemd accepts commands, which is long before it has finished booting. It
// returns at once if the tenant's PID 1 is not systemd.
func (n *Namespaces) waitForSystemd(ctx context.Context) {
	if n.imageInit == "" {
		return
	}
	// An error is ignored here, since the caller's next step returns it too.
	if ns, err := n.liveSet(); err == nil && ns.systemd != nil {
		select {
		case <-ns.systemd.Listening():
		case <-ctx.Done():
		}
	}
}
