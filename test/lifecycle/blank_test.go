//go:build linux

package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The first step of a start says which kind of start it was.
const (
	savedFirst = "boot and save a blank VM"
	fromSaved  = "restore a blank VM"
	fromWarm   = "take a warm VM"
	fromBoot   = "launch the VM"
)

func wantStart(t *testing.T, s *host.Session, want string) {
	t.Helper()
	rig.Must(t, s.Wake(rig.Context(t)))
	if steps := rig.Info(t, s).Timings; len(steps) == 0 || steps[0].Step != want {
		t.Fatalf("the steps of %s's start are %v; want the first to be %q", s.Name(), steps, want)
	}
}

// ownValues prints, a line for each, what no two sessions may have in common.
const ownValues = `head -c16 /dev/urandom | od -An -tx1; cat /proc/sys/kernel/random/boot_id /etc/machine-id /sys/class/net/eth0/address; hostname`

// wantOwnState checks that each session has its own name and random state, and the right time.
func wantOwnState(t *testing.T, sessions ...*host.Session) {
	t.Helper()
	var seen []string
	for _, s := range sessions {
		began := time.Now()
		lines := strings.Split(strings.TrimSpace(rig.Output(t, rig.Script(t, s, "date +%s; "+ownValues))), "\n")
		rig.WantClock(t, lines[0], began)
		for _, value := range lines[1:] {
			if slices.Contains(seen, value) {
				t.Errorf("%s shares %q with another session", s.Name(), value)
			}
		}
		seen = append(seen, lines[1:]...)
	}
}

func TestBlankIsSavedOnceAndRestored(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	rig.AddImage(t, dir, "kit", fixture.Files{"note": []byte("from the kit\n")})
	h := rig.OpenHost(t, host.Config{Dir: dir})
	spec := host.Spec{Memory: rig.SmallMemory, Disk: 256 << 20, Tools: []host.ToolDisk{{Image: "kit", Path: "/opt/kit"}}}
	first := rig.Create(t, h, "first", spec)
	wantStart(t, first, savedFirst)
	spec.Image = "tools" // a larger image than the first session's
	second := rig.Create(t, h, "second", spec)
	wantStart(t, second, fromSaved)
	wantOwnState(t, first, second)
	rig.WantOutput(t, second, "cat /opt/kit/note; command -v gdb", "from the kit\n/usr/bin/gdb\n")

	rig.WantOutput(t, first, "echo kept >/file; ls /file", "/file\n")
	rig.WantOutput(t, second, "test ! -e /file", "")
	rig.Sleep(t, first)
	rig.Update(t, first, func(spec *host.Spec) { spec.Disk = 1 << 30 })
	wantStart(t, first, fromSaved)
	rig.WantOutput(t, first, "cat /file; df -BG --output=size / | tail -n1 | tr -d ' '", "kept\n1G\n")
	rig.Sleep(t, first)
	rig.WantCleanDisk(t, rig.SessionPath(dir, "first", "disk.img"))
}

// savedBlank returns the path of a file of the saved blank VM of the default size.
func savedBlank(t *testing.T, dir, file string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "blanks/*-512m-*", file))
	if len(paths) != 1 {
		t.Fatalf("the saved blank VMs are %q, want one", paths)
	}
	return paths[0]
}

func TestBlankThatIsDamagedIsReplaced(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	ram := savedBlank(t, dir, "ram")
	rig.Must(t, errors.Join(os.Remove(ram), os.WriteFile(ram, []byte("damaged"), 0o444)))
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "only", host.Spec{})
	wantStart(t, s, fromBoot)
	rig.WantOutput(t, s, "echo kept >/file", "")
	rig.Sleep(t, s)
	wantStart(t, s, savedFirst)
	rig.WantOutput(t, s, "cat /file", "kept\n")
}

func TestBlankIsSavedAgainForANewKernel(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	assets, kernel := rig.AssetsWithout(t, "vmlinux")
	rig.Must(t, os.WriteFile(kernel, []byte(rig.ReadText(t, filepath.Join(rig.AssetsDir, "vmlinux"))), 0o644))
	before := rig.ReadText(t, savedBlank(t, dir, "blank.json"))
	wantStart(t, rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir, Assets: assets}), "only", host.Spec{}), savedFirst)
	if rig.ReadText(t, savedBlank(t, dir, "blank.json")) == before {
		t.Error("the old blank VM is still there")
	}
}

func TestBlanksCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	wantStart(t, rig.Create(t, rig.OpenHost(t, host.Config{Blanks: "off"}), "only", host.Spec{}), fromBoot)
	_, err := host.Open(host.Config{Dir: t.TempDir(), Blanks: "no"})
	rig.WantWords(t, err, `"no"`, "WAXVM_BLANKS")
	_, err = host.Open(host.Config{Dir: t.TempDir(), Warm: -1})
	rig.WantWords(t, err, "0 to 1024")
}

func awaitWarm(t *testing.T, h *host.Host) {
	t.Helper()
	rig.PollUntil(t, "a VM is warm", func() bool { return rig.Load(t, rig.Operator(h)).Warm == 1 })
}

func isLocked(t *testing.T, path string) bool {
	t.Helper()
	file, err := os.Open(path)
	rig.Must(t, err)
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

func TestWarmVMBecomesASessionsOwn(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	disk := rig.SessionPath(dir, "first", "disk.img")
	h := rig.OpenHost(t, host.Config{Dir: dir, Warm: 1})
	awaitWarm(t, h)
	first := rig.Create(t, h, "first", host.Spec{})
	wantStart(t, first, fromWarm)
	rig.WantOutput(t, first, "echo kept >/file; cat /sys/block/vda/queue/write_cache /sys/block/vdc/ro", "write back\n1\n")
	rig.Sleep(t, first)
	console := rig.SessionPath(dir, "first", "console.log")
	rig.Must(t, os.WriteFile(console, []byte("an earlier boot\n"), 0o600))
	awaitWarm(t, h)
	wantStart(t, first, fromWarm)
	rig.StartCounter(t, first)
	if output, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", rig.VM(t, first).PID)); !strings.HasSuffix(output, "/sessions/first/console.log") ||
		!strings.HasPrefix(rig.ReadText(t, console), "an earlier boot") {
		t.Errorf("the VMM writes to %q, and the session's console has %q", output, rig.ReadText(t, console))
	}

	// The session's VM outlasts the host, and keeps the disk locked by itself. The VM that is still warm does not.
	rig.CloseHost(t, h)
	rig.WantNoProcessIn(t, filepath.Join(dir, "blank-vms"))
	if !isLocked(t, disk) {
		t.Error("the VM does not hold the lock on its disk")
	}
	first = rig.Session(t, rig.OpenHost(t, host.Config{Dir: dir}), "first")
	rig.WantCount(t, first, 1)
	rig.Pause(t, first)
	if isLocked(t, disk) {
		t.Error("the lock outlasts the VM")
	}
	rig.WantCount(t, first, 2)
	rig.WantOutput(t, first, "cat /file", "kept\n")
}

func TestWarmVMsFollowDemand(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	rig.AddImage(t, dir, "kit", fixture.Files{"note": []byte("from the kit\n")})
	h := rig.OpenHost(t, host.Config{Dir: dir, Warm: 1, Blanks: "off"})
	spec := host.Spec{Memory: rig.SmallMemory, Tools: []host.ToolDisk{{Image: "kit", Path: "/opt/kit"}}}
	first, second := rig.Create(t, h, "first", spec), rig.Create(t, h, "second", spec)
	awaitWarm(t, h)
	old, _ := filepath.Glob(filepath.Join(dir, "blank-vms/*"))
	wantStart(t, first, fromBoot)
	rig.PollUntil(t, "the VM of the default size has gone", func() bool { return rig.ErrOf(os.Stat(old[0])) != nil })
	awaitWarm(t, h)
	wantStart(t, second, fromWarm)
	rig.WantOutput(t, second, "cat /opt/kit/note", "from the kit\n")
	wantOwnState(t, first, second)
}

func TestWarmVMExitsWithoutItsHost(t *testing.T) {
	t.Parallel()
	cli := rig.NewDaemonCLI(t)
	serve := cli.Start(cli.Command("serve", "--warm", "1", "--quiet"))
	rig.PollUntil(t, "the daemon listens", func() bool { return rig.ErrOf(os.Stat(filepath.Join(cli.Dir, "waxvm.sock"))) == nil })
	awaitWarm(t, cli.Connect())
	processes := cli.VMProcesses()
	if len(processes) == 0 {
		t.Fatal("the warm VM has no process")
	}
	cli.StopDaemon(unix.SIGKILL)
	serve.Finish()
	cli.AwaitExits(processes)
}

// A kernel whose CPU offers no random numbers has only the host's.
func TestBlankWithoutEntropyOfItsOwn(t *testing.T) {
	t.Parallel()
	cli := rig.NewSeededCLI(t, "WAXVM_KERNEL_ARGS="+os.Getenv("WAXVM_KERNEL_ARGS")+" random.trust_cpu=off")
	draw := []string{"run", "--", "cat", "/proc/sys/kernel/random/boot_id"}
	if first, second := cli.OK(draw...), cli.OK(draw...); first == second {
		t.Errorf("two copies both drew %q", first)
	}
}
