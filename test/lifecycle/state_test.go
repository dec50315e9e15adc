//go:build linux

package lifecycle

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSecondOpenIsRefused(t *testing.T) {
	config := host.Config{Dir: rig.StateDir(t), Assets: rig.AssetsDir}
	first := rig.OpenHost(t, config)
	_, err := host.Open(config)
	rig.WantKind(t, err, host.ErrLocked, config.Dir)
	rig.OpenHost(t, host.Config{Dir: config.Dir, Throwaway: true})
	rig.CloseHost(t, first)
	rig.OpenHost(t, config)
}

func TestNextBootHasTheNewSpecAndTheOldImage(t *testing.T) {
	t.Parallel()
	ctx := rig.Context(t)
	assets, image := rig.AssetsWithout(t, "base.img")
	rig.Must(t, os.Symlink(filepath.Join(rig.AssetsDir, "base.img"), image))
	h := rig.OpenHost(t, host.Config{Assets: assets})
	s := rig.Create(t, h, "grown", host.Spec{Memory: 256 << 20, Disk: 256 << 20})
	type shape struct{ cpus, memoryMiB, freeMiB int }
	measure := func() (m shape) {
		_, err := fmt.Sscan(rig.Output(t, rig.Script(t, s, `nproc; set -- $(grep MemTotal /proc/meminfo); echo $(($2 >> 10)) $(($(stat -fc '%a * %S' /) >> 20))`)),
			&m.cpus, &m.memoryMiB, &m.freeMiB)
		rig.Must(t, err)
		return m
	}
	rig.Output(t, rig.Script(t, s, "seq 1 1000 >/root/f; ! fallocate -l 512M /root/big; rm /root/big; sync"))
	before := measure()

	rig.Must(t, s.Update(ctx, func(spec *host.Spec) { spec.CPUs, spec.Memory, spec.Disk = 2, 512<<20, 1280<<20 }))
	rig.Must(t, os.Remove(image))
	rig.Must(t, fixture.Disk(ctx, image, fixture.Files{"other": nil}))
	if now := measure(); now != before {
		t.Errorf("the running VM went from %+v to %+v", before, now)
	}
	if rig.Info(t, rig.Create(t, h, "later", host.Spec{})).ImageDigest == rig.Info(t, s).ImageDigest {
		t.Error("a new session has the image that was replaced")
	}

	rig.Sleep(t, s)
	// Of the added 1024 MiB, inodes take 16, and ext4 holds back 11 more for its own use.
	if after := measure(); after.cpus != 2 || after.memoryMiB < before.memoryMiB+240 || after.freeMiB < before.freeMiB+990 {
		t.Errorf("the next boot went from %+v to %+v", before, after)
	}
	rig.WantOutput(t, s, "fallocate -l 1G /root/big && cksum </root/f", seqChecksum)
}
