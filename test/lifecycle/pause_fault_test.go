//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestPauseFallsBackOnTheDisk(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	source := rig.Create(t, h, "source", host.Spec{Memory: rig.SmallMemory})
	rig.Output(t, rig.Script(t, source, "seq 1 1000 >/root/f; touch /dev/shm/only-in-memory"))
	rig.Pause(t, source)

	setField := func(name string) func(*testing.T, string) {
		return func(t *testing.T, session string) {
			rig.RewriteFile(t, session+"/memory/memory.json", func(text []byte) []byte {
				return regexp.MustCompile(`"`+name+`": ".*"`).ReplaceAll(text, []byte(`"`+name+`": "another"`))
			})
		}
	}
	flip := func(name string) func(*testing.T, string) {
		return func(t *testing.T, session string) {
			rig.RewriteFile(t, session+"/memory/"+name, func(data []byte) []byte { data[len(data)/2] ^= 1; return data })
		}
	}
	for _, c := range []struct {
		name  string
		spoil func(t *testing.T, session string)
		why   string
	}{
		{"memory", flip("ram"), "ram is damaged"},
		{"devices", flip("devices"), "devices is damaged"},
		{"record", func(t *testing.T, session string) { rig.Must(t, os.Truncate(session+"/memory/memory.json", 10)) }, "memory.json is damaged"},
		{"version", setField("vmm_version"), "has changed from another"},
		{"cpu", setField("cpu"), "CPU has changed"},
		{"disk", func(t *testing.T, session string) {
			rig.Must(t, os.Chtimes(session+"/disk.img", time.Now(), time.Now()))
		}, "disk has changed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := rig.Fork(t, h, source, rig.WithMemory, 1)[0]
			c.spoil(t, rig.SessionPath(dir, s.Name(), ""))
			rig.WantOutput(t, s, "cksum </root/f; ls /dev/shm", seqChecksum)
			wantColdReason(t, s, c.why)
		})
	}

	upgraded := func(t *testing.T, asset string, write func(path string)) *host.Session {
		name := rig.Fork(t, h, rig.Session(t, h, "source"), rig.WithMemory, 1)[0].Name()
		rig.Must(t, h.Close())
		assets, path := rig.AssetsWithout(t, asset)
		write(path)
		h = rig.OpenHost(t, host.Config{Dir: dir, Assets: assets})
		return rig.Session(t, h, name)
	}
	// The saved memory holds the running kernel, so replacing the asset doesn't matter. `make compat` tries a kernel that really differs.
	s := upgraded(t, "vmlinux", func(path string) {
		rig.Must(t, os.Symlink(filepath.Join(rig.AssetsDir, "vmlinux"), path))
		rig.RewriteFile(t, path, func(kernel []byte) []byte { return append(kernel, 1) })
	})
	rig.WantOutput(t, s, "ls /dev/shm", "only-in-memory\n")

	// Replacing the init doesn't matter either.
	s = upgraded(t, "boot.img", func(path string) { rig.Must(t, fixture.Disk(rig.Context(t), path, fixture.Files{"dev/": nil})) })
	rig.WantWords(t, rig.Create(t, h, "new", host.Spec{}).Wake(rig.Context(t)), "init")
	rig.WantOutput(t, s, "ls /dev/shm", "only-in-memory\n")
}

// The host is killed at each step of a save or a restore. A file shows when that step has been reached.
func TestPauseSurvivesAKill(t *testing.T) {
	t.Parallel()
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "victim", host.Spec{Memory: rig.SmallMemory, IdleTimeout: -1})
	rig.StartCounter(t, s)
	snapshot := func(ctx context.Context) error {
		return s.Snapshot(ctx, fmt.Sprint("s", rig.UniqueNumber()), rig.WithMemory)
	}
	for round, c := range []struct {
		do func(context.Context) error
		at string // the kill comes when this file in sessions/ appears, or with a leading "-", when it disappears
	}{
		{s.Pause, ".scratch-*/memory"},
		{s.Pause, "victim/vm/held"},
		{s.Pause, ".scratch-*/memory/ram"},
		{s.Pause, "victim/memory"},
		{s.Wake, "victim/vm/vm.json"},
		{s.Wake, "victim/vm/held"},
		{s.Wake, "-victim/memory"},
		{snapshot, "victim/vm/held"},
		{snapshot, ".scratch-*/disk.img"},
	} {
		if round >= 4 && round <= 6 {
			rig.Pause(t, s)
		}
		ctx, giveUp := context.WithCancel(rig.Context(t))
		done := make(chan struct{}, 1)
		go func() {
			_ = c.do(ctx) // the kill interrupts it
			done <- struct{}{}
		}()
		pattern, removal := strings.CutPrefix(c.at, "-")
		for len(done) == 0 {
			found, _ := filepath.Glob(filepath.Join(process.dir, "sessions", pattern))
			if exists := len(found) > 0; exists != removal {
				break
			}
			time.Sleep(200 * time.Microsecond)
		}
		process.kill()
		giveUp()
		<-done
		process.start()
		rig.WantCount(t, s, round+1)
	}
	rig.Must(t, s.Sleep(rig.Context(t)))
	rig.WantCleanDisk(t, rig.SessionPath(process.dir, "victim", "disk.img"))
	if left, _ := filepath.Glob(filepath.Join(process.dir, "*", ".scratch-*")); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

func TestPauseOfAVMThatDies(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "victim", host.Spec{Memory: rig.SmallMemory})
	sleeper := rig.Script(t, s, "seq 1 1000 >/root/f; sync; echo ready; sleep 600")
	rig.WantNext(t, rig.StartReading(t, sleeper), "ready\n")
	vmm := rig.VMMProcess(t, s)
	vmm.Signal(unix.SIGSTOP)
	paused := make(chan error)
	go func() { paused <- s.Pause(rig.Context(t)) }()
	rig.PollUntil(t, "the save begins", func() bool {
		found, _ := filepath.Glob(rig.SessionPath(dir, ".scratch-*", "memory"))
		return len(found) > 0
	})
	vmm.Kill()
	if err := <-paused; err == nil {
		t.Error("a VM that died was said to have paused")
	}
	rig.WantEnding(t, sleeper, sleeper.Wait(), rig.Interrupted)
	if _, err := os.Stat(rig.SessionPath(dir, "victim", "memory")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("there is saved memory: %v", err)
	}
	rig.WantOutput(t, s, "cksum </root/f", seqChecksum)
}
