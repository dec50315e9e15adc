//go:build linux

package lifecycle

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
	"github.com/waxvm/waxvm/test/internal/rig"
)

// failToBoot tries a first call on a new throwaway host, and returns its error.
// It checks that the error is a *host.Error, and that no process or file is left behind.
func failToBoot(t *testing.T, config host.Config, spec host.Spec) error {
	t.Helper()
	config.Dir, config.Throwaway = rig.SeededDir(t), true
	h, err := host.Open(config)
	if err == nil {
		var s *host.Session
		if s, err = h.Create(rig.Context(t), "doomed", spec); err == nil {
			err = s.Command(rig.Context(t), "true").Run()
		}
		rig.WantNoProcessIn(t, config.Dir)
		rig.Must(t, h.Close())
	}
	rig.Must(t, filepath.WalkDir(config.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !rig.IsShared(path) {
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
			{"truncated", "is truncated", func(path string) error { return copyHead(path, filepath.Join(rig.BinDir, "assets", asset.name)) }},
			{"wrong", asset.wrong, func(path string) error { return os.WriteFile(path, []byte(rig.SeqOutput(10000)), 0o644) }},
		} {
			t.Run(fault.name+" "+asset.name, func(t *testing.T) {
				dir, path := rig.AssetsWithout(t, asset.name)
				rig.Must(t, fault.write(path))
				rig.WantWords(t, failToBoot(t, host.Config{Assets: dir}, host.Spec{}), path, fault.says, "waxvm setup")
			})
		}
	}
}

// copyHead copies only the start of a file, as an interrupted download would.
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
			c.config.Assets = rig.AssetsDir
			rig.WantWords(t, failToBoot(t, c.config, c.spec), c.says...)
		})
	}
}

func TestBootWithAQEMUThatFails(t *testing.T) {
	t.Parallel()
	// Given QEMU's arguments, cat prints an error and exits, as a QEMU of the wrong version would.
	err := failToBoot(t, host.Config{Assets: rig.AssetsDir, VMM: "qemu", QEMU: "cat"}, host.Spec{})
	rig.WantWords(t, err, "exited while booting", "cat: ")
}

func badInit(t *testing.T) []byte {
	t.Helper()
	program, err := fixture.Program(rig.Context(t), "test/internal/badinit")
	rig.Must(t, err)
	return program
}

func TestBootWithoutAnInit(t *testing.T) {
	t.Parallel()
	err := failToBoot(t, host.Config{Assets: rig.AssetsWithBootImage(t, fixture.Files{"dev/": nil})}, host.Spec{})
	rig.WantWords(t, err, "exited while booting", "init /init failed")
}

func TestBootThatPanics(t *testing.T) {
	t.Parallel()
	err := failToBoot(t, host.Config{Assets: rig.AssetsWithBootImage(t, fixture.Files{"dev/": nil, "init": badInit(t)})}, host.Spec{})
	rig.WantWords(t, err, "exited while booting", "Kernel panic", "exitcode=0x00000300")
}

func TestBootThatNeverAnswers(t *testing.T) {
	t.Parallel()
	assets := rig.AssetsWithBootImage(t, fixture.Files{"dev/": nil, "init": badInit(t), "hang": nil})
	// On a busy machine the timeout can come before the init has printed its line, so the test tries longer ones.
	for limit := 3 * time.Second; !t.Failed(); limit *= 2 {
		err := failToBoot(t, host.Config{Assets: assets, BootTimeout: limit}, host.Spec{})
		rig.WantWords(t, err, fmt.Sprint("did not answer within ", limit))
		if strings.Contains(err.Error(), `badinit: \x1b[2Jlast words`) {
			return
		}
		if limit > rig.Timeout/8 {
			t.Error("the error lacks the console's last line")
		}
	}
}

func TestBootWithADamagedImage(t *testing.T) {
	t.Parallel()
	dir, path := rig.AssetsWithout(t, "base.img")
	rig.Must(t, fixture.Disk(rig.Context(t), path, fixture.Files{"file": nil}))
	disk, err := os.ReadFile(path)
	rig.Must(t, err)
	disk = disk[:len(disk)-4096] // drop the image's trailer
	clear(disk[4096:])           // keep only the superblock, which is all that the host checks
	rig.Must(t, rig.WriteImage(path, bytes.NewReader(disk), imagefile.Config{}))
	rig.WantWords(t, failToBoot(t, host.Config{Assets: dir}, host.Spec{}), "mount", "image")
}
