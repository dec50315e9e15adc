//go:build linux

package lifecycle

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// This test has the causes of a cold boot that the driver detects. The simulation has the others.
func TestPauseFallsBackOnTheDisk(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	source := rig.Create(t, h, "source", host.Spec{Memory: rig.SmallMemory})
	rig.Output(t, rig.Script(t, source, "seq 1 1000 >/root/f; touch /dev/shm/only-in-memory"))
	rig.Pause(t, source)

	changeVersion := func(t *testing.T, session string) {
		rig.RewriteFile(t, session+"/memory/memory.json", func(text []byte) []byte {
			return regexp.MustCompile(`"vmm_version": ".*"`).ReplaceAll(text, []byte(`"vmm_version": "another"`))
		})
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
		{"version", changeVersion, "has changed from another"},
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
		rig.CloseHost(t, h)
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

// The host is killed at each step of a save or a restore that involves the VMM. A file shows when that step has been reached.
func TestPauseSurvivesAKill(t *testing.T) {
	t.Parallel()
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "victim", host.Spec{Memory: rig.SmallMemory, IdleTimeout: -1})
	rig.StartCounter(t, s)
	snapshot := func(ctx context.Context) error {
		return s.Snapshot(ctx, fmt.Sprint("s", rig.UniqueNumber()), rig.WithMemory)
	}
	for round, c := range []struct {
		from host.State
		do   func(context.Context) error
		at   string // the kill comes when this file in sessions/ appears
	}{
		{host.Awake, s.Pause, "victim/vm/held"},
		{host.Awake, s.Pause, ".scratch-*/memory/ram"},
		{host.Awake, s.Pause, "victim/memory"},
		{host.Paused, s.Wake, "victim/vm/vm.json"},
		{host.Paused, s.Wake, "victim/vm/held"},
		{host.Awake, snapshot, "victim/vm/held"},
	} {
		if c.from == host.Paused {
			rig.Pause(t, s)
		}
		ctx, giveUp := context.WithCancel(rig.Context(t))
		done := make(chan struct{}, 1)
		go func() {
			_ = c.do(ctx) // the kill interrupts it
			done <- struct{}{}
		}()
		for len(done) == 0 {
			if found, _ := filepath.Glob(filepath.Join(process.dir, "sessions", c.at)); len(found) > 0 {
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
