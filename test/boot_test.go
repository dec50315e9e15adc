//go:build linux

package test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// spoiledAssets returns a directory of the built assets that lacks one, and the path that this would have.
func spoiledAssets(t *testing.T, name string) (dir, path string) {
	t.Helper()
	dir = t.TempDir()
	must(t, fixture.LinkAssets(dir, filepath.Join(binDir, "assets"), name))
	return dir, filepath.Join(dir, name)
}

// failToBoot tries a first call on a new throwaway host. It returns the error,
// having checked that this is one of waxvm's own and that nothing is left behind.
func failToBoot(t *testing.T, config host.Config, spec host.Spec) error {
	t.Helper()
	config.Dir, config.Throwaway = seededDir(t), true
	h, err := host.Open(config)
	if err == nil {
		var s *host.Session
		if s, err = h.Create(testContext(t), "doomed", spec); err == nil {
			err = s.Command(testContext(t), "true").Run()
		}
		if left := processesIn(config.Dir); len(left) > 0 {
			t.Errorf("processes are left: %q", left)
		}
		must(t, h.Close())
	}
	must(t, filepath.WalkDir(config.Dir, func(path string, entry fs.DirEntry, err error) error {
		// Images are a cache that all of a directory's hosts share.
		if err == nil && !entry.IsDir() && filepath.Dir(path) != filepath.Join(config.Dir, "images") {
			t.Errorf("%s is left", path)
		}
		return err
	}))
	if _, ok := errors.AsType[*host.Error](err); !ok {
		t.Fatalf("got %v, want a *host.Error", err)
	}
	t.Log(err)
	return err
}

func TestBootWithABadAsset(t *testing.T) {
	t.Parallel()
	for _, asset := range []struct{ name, wrong string }{
		{"vmlinux", "is not an uncompressed x86-64 vmlinux"},
		{"boot.img", "is not an ext4 disk"},
		{"base.img", "is not an ext4 disk"},
	} {
		for _, fault := range []struct {
			name, says string
			write      func(path string) error
		}{
			{"missing", "is missing", func(string) error { return nil }},
			{"truncated", "is truncated", func(path string) error { return copyHead(path, filepath.Join(binDir, "assets", asset.name)) }},
			{"wrong", asset.wrong, func(path string) error { return os.WriteFile(path, []byte(seqOutput(10000)), 0o644) }},
		} {
			t.Run(fault.name+" "+asset.name, func(t *testing.T) {
				dir, path := spoiledAssets(t, asset.name)
				must(t, fault.write(path))
				wantWords(t, failToBoot(t, host.Config{Assets: dir}, host.Spec{}), path, fault.says, "waxvm setup")
			})
		}
	}
}

// copyHead copies a file as a download that broke off would.
func copyHead(dst, src string) error {
	file, err := os.Open(src)
	if err != nil {
		return err
	}
	defer file.Close()
	head := make([]byte, 1<<20)
	if _, err := file.ReadAt(head, 0); err != nil {
		return err
	}
	return os.WriteFile(dst, head, 0o644)
}

func TestBootWithABadSetting(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config host.Config
		spec   host.Spec
		says   []string
	}{
		"no QEMU":           {config: host.Config{VMM: "qemu", QEMU: "/nope/qemu"}, says: []string{"/nope/qemu", "apt-get install qemu-system-x86"}},
		"unknown VMM":       {config: host.Config{VMM: "nope"}, says: []string{`"nope"`, "WAXVM_VMM"}},
		"unknown image":     {spec: host.Spec{Image: "nope"}, says: []string{`no image "nope"`}},
		"too little memory": {spec: host.Spec{Memory: 16 << 20}, says: []string{"too little memory", "128M"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.config.Assets = assetsDir
			wantWords(t, failToBoot(t, c.config, c.spec), c.says...)
		})
	}
}

func TestBootWithTheLeastMemory(t *testing.T) {
	t.Parallel()
	expect(t, newSession(t, theHost, host.Spec{Memory: 128 << 20}), "echo ok", "ok\n")
}

func TestBootWithAQEMUThatFails(t *testing.T) {
	t.Parallel()
	// Given QEMU's arguments, cat complains and exits as a QEMU of the wrong version would.
	err := failToBoot(t, host.Config{Assets: assetsDir, VMM: "qemu", QEMU: "cat"}, host.Spec{})
	wantWords(t, err, "exited while booting", "cat: ")
}

// withBootDisk returns a directory of assets whose boot image holds these files.
func withBootDisk(t *testing.T, files fixture.Files) string {
	t.Helper()
	dir, path := spoiledAssets(t, "boot.img")
	must(t, fixture.Disk(testContext(t), path, files))
	return dir
}

func badInit(t *testing.T) []byte {
	t.Helper()
	program, err := fixture.Program(testContext(t), "test/internal/badinit")
	must(t, err)
	return program
}

func TestBootWithoutAnInit(t *testing.T) {
	t.Parallel()
	err := failToBoot(t, host.Config{Assets: withBootDisk(t, fixture.Files{"dev/": nil})}, host.Spec{})
	wantWords(t, err, "exited while booting", "init /init failed")
}

func TestBootThatPanics(t *testing.T) {
	t.Parallel()
	err := failToBoot(t, host.Config{Assets: withBootDisk(t, fixture.Files{"dev/": nil, "init": badInit(t)})}, host.Spec{})
	wantWords(t, err, "exited while booting", "Kernel panic", "exitcode=0x00000300")
}

func TestBootThatNeverAnswers(t *testing.T) {
	t.Parallel()
	assets := withBootDisk(t, fixture.Files{"dev/": nil, "init": badInit(t), "hang": nil})
	// On a busy machine the time can run out before the init has had its say.
	for limit := 3 * time.Second; !t.Failed(); limit *= 2 {
		err := failToBoot(t, host.Config{Assets: assets, BootTimeout: limit}, host.Spec{})
		wantWords(t, err, fmt.Sprint("did not answer within ", limit))
		if strings.Contains(err.Error(), `badinit: \x1b[2Jlast words`) {
			return
		}
		if limit > patience/8 {
			t.Error("the error lacks the console's last line")
		}
	}
}

func TestBootWithADamagedImage(t *testing.T) {
	t.Parallel()
	dir, path := spoiledAssets(t, "base.img")
	must(t, fixture.Disk(testContext(t), path, fixture.Files{"file": nil}))
	disk, err := os.ReadFile(path)
	must(t, err)
	disk = disk[:len(disk)-4096] // less its trailer
	clear(disk[4096:])           // all but the superblock, which is what the host checks
	must(t, writeImage(t, path, bytes.NewReader(disk), imagefile.Config{}))
	wantWords(t, failToBoot(t, host.Config{Assets: dir}, host.Spec{}), "mount", "image")
}

// The span that the guest counts must lie between those that the host sees from inside and outside the calls.
func TestGuestClockKeepsPace(t *testing.T) {
	t.Parallel()
	read := func() (before time.Time, uptime float64, after time.Time) {
		before = time.Now()
		_, err := fmt.Sscan(output(t, sharedSession(t).Command(testContext(t), "cat", "/proc/uptime")), &uptime)
		must(t, err)
		return before, uptime, time.Now()
	}
	earliest, first, began := read()
	time.Sleep(2 * time.Second) // the span
	ended, last, latest := read()
	if counted := last - first; counted < 0.95*ended.Sub(began).Seconds() || counted > 1.05*latest.Sub(earliest).Seconds() {
		t.Errorf("the guest counted %.2fs, and the host %v to %v", counted, ended.Sub(began), latest.Sub(earliest))
	}
}
