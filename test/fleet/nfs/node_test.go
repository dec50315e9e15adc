//go:build linux && fleet

package nfs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A node is one of the network namespaces of setup.sh. Its directory lasts from test to test, with its saved blank VM.
type node struct{ name, address string }

var (
	nodeA = node{"a", "10.0.2.21"}
	nodeB = node{"b", "10.0.2.22"}
	nodeC = node{"c", "10.0.2.23"} // has an export of its own, with root_squash
)

// soundOptions are the mount options that a fleet needs.
const soundOptions = "vers=4.2,hard,actimeo=0"

func (n node) dir() string    { return "/mnt/xfs/node-" + n.name }
func (n node) volume() string { return "/mnt/volume-" + n.name }

// command returns a command that runs in the node's network namespace, and with the node's directory.
func (n node) command(args ...string) *exec.Cmd {
	here, _ := os.Getwd() // where TestNFS has put the programs
	cmd := exec.Command("nsenter", append([]string{"--net=/run/netns/" + n.name}, args...)...)
	cmd.Env = append(os.Environ(), "WAXVM_DIR="+n.dir(), "KUBECONFIG="+here+"/kubeconfig",
		"WAXVM_ASSETS="+here+"/assets", "WAXVM_FIRECRACKER="+here+"/firecracker", "WAXVM_ACCEL=kvm",
		"WAXVM_KERNEL_ARGS=norandmaps mitigations=off") // random addresses and mitigations are slow when emulated
	return cmd
}

func (n node) serveCommand() *exec.Cmd {
	return n.command("./waxvm", "serve", "--fleet", "--volume", n.volume(), "--node", n.name, "--peer-listen", n.address+":7000")
}

// mount mounts the volume until the test ends. The server tells its clients apart by their host names.
func (n node) mount(t *testing.T, options string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(n.volume(), 0o755))
	script := fmt.Sprintf("hostname %s && mount -i -t nfs4 -o %s,addr=10.0.2.15,clientaddr=%s 10.0.2.15:/ %s", n.name, options, n.address, n.volume())
	run(t, n.command("unshare", "--uts", "sh", "-c", script))
	t.Cleanup(func() { rig.Must(t, n.unmount()) })
}

// unmount waits for the node's last processes to close their files. It can't use rig.PollUntil, which ends with the test.
func (n node) unmount() error {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := unix.Unmount(n.volume(), 0); !errors.Is(err, unix.EBUSY) || time.Since(start) > rig.Timeout {
			return os.NewSyscallError("unmount "+n.volume(), err)
		}
	}
}

// cut makes the bridge drop the node's packets, until mend or the end of the test. The node's own link stays up, so it gets no warning.
func (n node) cut(t *testing.T) (mend func()) {
	t.Helper()
	run(t, exec.Command("ip", "link", "set", "dev", n.name, "nomaster"))
	mend = func() { run(t, exec.Command("ip", "link", "set", "dev", n.name, "master", "bridge0")) }
	t.Cleanup(mend)
	return mend
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", cmd.Args, err, output)
	}
}

// A daemon is a node's `waxvm serve --fleet`, and a client of its socket.
type daemon struct {
	*host.Host
	node
	t       *testing.T
	process rig.Process
	log     string // the path of its output
}

// start mounts the volume and starts the node's daemon.
func (n node) start(t *testing.T) *daemon {
	t.Helper()
	n.mount(t, soundOptions)
	return n.startDaemon(t)
}

// startDaemon returns once the daemon is serving.
func (n node) startDaemon(t *testing.T) *daemon {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "log")
	rig.Must(t, err)
	defer log.Close()
	cmd := n.serveCommand()
	cmd.Stdout, cmd.Stderr = log, log
	rig.Must(t, cmd.Start())
	d := &daemon{node: n, t: t, process: rig.OpenProcess(t, cmd.Process.Pid), log: log.Name()}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // unless the test has failed, it has exited already
		if err := cmd.Wait(); err != nil && !t.Failed() {
			t.Errorf("node %s ended with %v", n.name, err)
		}
		if t.Failed() {
			t.Logf("the log of node %s:\n%s", n.name, rig.ReadText(t, d.log))
		}
	})
	d.awaitLog(logServing, 1)
	d.Host, err = host.Connect(filepath.Join(n.dir(), "waxvm.sock"))
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, d.Close()) })
	return d
}

// awaitLog waits until the daemon has logged a text count times.
func (d *daemon) awaitLog(text string, count int) {
	d.t.Helper()
	rig.PollUntil(d.t, fmt.Sprintf("node %s logs %q", d.name, text), func() bool {
		if d.process.Exited() {
			d.t.Fatalf("node %s has exited", d.name)
		}
		return strings.Count(rig.ReadText(d.t, d.log), text) >= count
	})
}

// drain makes the daemon pause its sessions and exit.
func (d *daemon) drain() {
	d.t.Helper()
	d.process.Signal(unix.SIGTERM)
	rig.PollUntil(d.t, "node "+d.name+" exits", d.process.Exited)
}

var smallSpec = host.Spec{Memory: rig.MinMemory, Disk: 256 << 20, IdleTimeout: -1}

// newSession creates a small session and wakes it. While only one node runs, the session is sure to wake there.
func (d *daemon) newSession(name string) *host.Session {
	d.t.Helper()
	s := rig.Create(d.t, d.Host, name, smallSpec)
	rig.Must(d.t, s.Wake(rig.Context(d.t)))
	d.wantAwakeHere(name)
	want := os.Getenv("WAXVM_VMM")
	if vm := rig.VM(d.t, s); vm.VMM != want || vm.Jailed != (want == "firecracker") {
		d.t.Fatalf("the VM is %+v, want it on %s", vm, want)
	}
	return s
}

// wantAwakeHere checks that a session runs on this node, and that its VMM can write to the disk only under a lock.
func (d *daemon) wantAwakeHere(name string) {
	d.t.Helper()
	info := rig.Info(d.t, rig.Session(d.t, d.Host, name))
	if info.State != host.Awake || info.Node != d.name {
		d.t.Fatalf("%s is %s on node %q, want it awake on node %s", name, info.State, info.Node, d.name)
	}
	if locked, unlocked := diskDescriptors(d.t, info.VM.PID, rig.SessionPath(d.volume(), name, "disk.img")); locked == 0 || unlocked > 0 {
		d.t.Errorf("the VMM of %s has %d descriptors of its disk with a lock, and %d without", name, locked, unlocked)
	}
}

// diskDescriptors counts the descriptors that a process has of a disk.
func diskDescriptors(t *testing.T, pid int, path string) (locked, unlocked int) {
	t.Helper()
	disk, err := os.Stat(path)
	rig.Must(t, err)
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		switch opened, _ := os.Stat(link); {
		case !os.SameFile(opened, disk):
		case strings.Contains(rig.ReadText(t, strings.Replace(link, "/fd/", "/fdinfo/", 1)), "FLOCK"):
			locked++
		default:
			unlocked++
		}
	}
	return locked, unlocked
}
