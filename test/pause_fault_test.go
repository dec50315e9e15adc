//go:build linux

package test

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
)

// rewrite replaces a file, and leaves any other links to it as they were.
func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	old, err := os.ReadFile(path)
	must(t, err)
	must(t, errors.Join(os.Remove(path), os.WriteFile(path, change(old), 0o644)))
}

func TestPauseFallsBackOnTheDisk(t *testing.T) {
	t.Parallel()
	dir := lastingDir(t)
	h := lastingHost(t, host.Config{Dir: dir})
	source := createNamed(t, h, "source", host.Spec{Memory: smallMemory})
	output(t, script(t, source, "seq 1 1000 >/root/f; touch /dev/shm/only-in-memory"))
	pause(t, source)

	setField := func(name string) func(*testing.T, string) {
		return func(t *testing.T, session string) {
			rewrite(t, session+"/memory/memory.json", func(text []byte) []byte {
				return regexp.MustCompile(`"`+name+`": ".*"`).ReplaceAll(text, []byte(`"`+name+`": "another"`))
			})
		}
	}
	flip := func(name string) func(*testing.T, string) {
		return func(t *testing.T, session string) {
			rewrite(t, session+"/memory/"+name, func(data []byte) []byte { data[len(data)/2] ^= 1; return data })
		}
	}
	for _, c := range []struct {
		name  string
		spoil func(t *testing.T, session string)
		why   string
	}{
		{"memory", flip("ram"), "ram is damaged"},
		{"devices", flip("devices"), "devices is damaged"},
		{"record", func(t *testing.T, session string) { must(t, os.Truncate(session+"/memory/memory.json", 10)) }, "memory.json is damaged"},
		{"version", setField("vmm_version"), "has changed from another"},
		{"cpu", setField("cpu"), "CPU has changed"},
		{"disk", func(t *testing.T, session string) { must(t, os.Chtimes(session+"/disk.img", time.Now(), time.Now())) }, "disk has changed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := fork(t, h, source, withMemory, 1)[0]
			c.spoil(t, sessionPath(dir, s.Name(), ""))
			expect(t, s, "cksum </root/f; ls /dev/shm", seqChecksum)
			wantColdReason(t, s, c.why)
		})
	}

	upgraded := func(t *testing.T, asset string, write func(path string)) *host.Session {
		name := fork(t, h, sessionNamed(t, h, "source"), withMemory, 1)[0].Name()
		must(t, h.Close())
		assets, path := spoiledAssets(t, asset)
		write(path)
		h = lastingHost(t, host.Config{Dir: dir, Assets: assets})
		return sessionNamed(t, h, name)
	}
	// The saved memory holds the kernel that it runs, so a new kernel doesn't matter. make compat tries a real one.
	s := upgraded(t, "vmlinux", func(path string) {
		must(t, os.Symlink(filepath.Join(assetsDir, "vmlinux"), path))
		rewrite(t, path, func(kernel []byte) []byte { return append(kernel, 1) })
	})
	expect(t, s, "ls /dev/shm", "only-in-memory\n")

	// Nor does a new init.
	s = upgraded(t, "boot.img", func(path string) { must(t, fixture.Disk(testContext(t), path, fixture.Files{"dev/": nil})) })
	wantWords(t, createNamed(t, h, "new", host.Spec{}).Wake(testContext(t)), "init")
	expect(t, s, "ls /dev/shm", "only-in-memory\n")
}

// The host is killed as soon as each file shows that a save or a restore has got so far.
func TestPauseSurvivesAKill(t *testing.T) {
	t.Parallel()
	process := startHostProcess(t)
	s := createNamed(t, process.connect(), "victim", host.Spec{Memory: smallMemory, IdleTimeout: -1})
	startCounter(t, s)
	snapshot := func(ctx context.Context) error {
		return s.Snapshot(ctx, fmt.Sprint("s", sessionCount.Add(1)), withMemory)
	}
	for round, c := range []struct {
		do func(context.Context) error
		at string // under sessions/; with a leading -, its going counts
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
			pause(t, s)
		}
		ctx, giveUp := context.WithCancel(testContext(t))
		done := make(chan struct{}, 1)
		go func() {
			_ = c.do(ctx) // it is cut short
			done <- struct{}{}
		}()
		for pattern, want := c.at, true; len(done) == 0; time.Sleep(200 * time.Microsecond) {
			if pattern[0] == '-' {
				pattern, want = pattern[1:], false
			}
			if found, _ := filepath.Glob(filepath.Join(process.dir, "sessions", pattern)); len(found) > 0 == want {
				break
			}
		}
		process.kill()
		giveUp()
		<-done
		process.start()
		wantCount(t, s, round+1)
	}
	must(t, s.Sleep(testContext(t)))
	wantCleanDisk(t, sessionPath(process.dir, "victim", "disk.img"))
	if left, _ := filepath.Glob(filepath.Join(process.dir, "*", ".scratch-*")); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

func TestPauseOfAVMThatDies(t *testing.T) {
	t.Parallel()
	dir := lastingDir(t)
	s := createNamed(t, lastingHost(t, host.Config{Dir: dir}), "victim", host.Spec{Memory: smallMemory})
	sleeper := script(t, s, "seq 1 1000 >/root/f; sync; echo ready; sleep 600")
	wantNext(t, startReading(t, sleeper), "ready\n")
	vmm := holdVMM(t, s)
	vmm.signal(unix.SIGSTOP)
	paused := make(chan error)
	go func() { paused <- s.Pause(testContext(t)) }()
	pollUntil(t, "the save begins", func() bool {
		found, _ := filepath.Glob(sessionPath(dir, ".scratch-*", "memory"))
		return len(found) > 0
	})
	vmm.kill()
	if err := <-paused; err == nil {
		t.Error("a VM that died was said to have paused")
	}
	wantEnding(t, sleeper, sleeper.Wait(), ending{host.Interrupted, -1, 0})
	if _, err := os.Stat(sessionPath(dir, "victim", "memory")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("there is saved memory: %v", err)
	}
	expect(t, s, "cksum </root/f", seqChecksum)
}

func TestPauseOutlastsAShortageOfDescriptors(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	defer c.serveByHand()(unix.SIGTERM)
	c.ok("create", "dev", "--memory", "128M")
	defer c.ok("rm", "dev")
	c.ok("exec", "dev", "touch", "/run/in-memory")
	c.ok("pause", "dev")
	h, err := host.Connect(filepath.Join(c.dir, "waxvm.sock"))
	must(t, err)
	defer h.Close()
	s := sessionNamed(t, h, "dev")

	pid, pidfd := c.daemon()
	defer unix.Close(pidfd)
	var limit unix.Rlimit
	must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	must(t, err)
	for spare := range 4 { // too few to start a VMM
		must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(len(open) + spare), Max: limit.Max}, nil))
		err := s.Wake(testContext(t))
		must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
		if !strings.Contains(fmt.Sprint(err), "too many open files") {
			t.Errorf("with %d to spare, a wake gave %v", spare, err)
		}
	}
	c.ok("exec", "dev", "test", "-e", "/run/in-memory")
}
