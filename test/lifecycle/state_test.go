//go:build linux

package lifecycle

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestHousekeepingNeverWakes(t *testing.T) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	ctx, s := rig.Context(t), rig.Create(t, h, "quiet", host.Spec{Labels: map[string]string{"team": "a", "old": "x"}})
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) {
		spec.CPUs, spec.Labels["team"] = 2, "b"
		delete(spec.Labels, "old")
	}))
	rig.Must(t, s.Sleep(ctx))
	_, err := s.Logs(ctx)
	rig.Must(t, err)
	list, err := h.List(ctx)
	rig.Must(t, err)
	info := rig.Info(t, s)
	want := host.Spec{Image: "base", ImageDigest: info.ImageDigest, CPUs: 2, Memory: 512 << 20, Disk: 10 << 30, IdleTimeout: 5 * time.Minute, OnIdle: host.Asleep, Labels: map[string]string{"team": "b"}}
	if info.State != host.Asleep || !reflect.DeepEqual(info.Spec, want) || !reflect.DeepEqual(list, []host.Info{info}) {
		t.Errorf("Info is %+v and List %+v, want both asleep with %+v", info, list, want)
	}
	if _, err := os.Stat(rig.SessionPath(dir, "quiet", "console.log")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a boot has made the console's log (%v)", err)
	}

	// Without its disk it could not boot, yet it can be removed.
	rig.Must(t, os.Remove(rig.SessionPath(dir, "quiet", "disk.img")))
	rig.Must(t, h.Remove(ctx, "quiet"))
	if left, err := os.ReadDir(filepath.Join(dir, "sessions")); len(left) > 0 || err != nil {
		t.Errorf("%v is left (%v)", left, err)
	}
	rig.WantKind(t, s.Command(ctx, "true").Run(), fs.ErrNotExist, "quiet")
}

func TestBadSessionNames(t *testing.T) {
	h := rig.SharedDaemon(t)
	ctx := rig.Context(t)
	for _, name := range []string{"", "Upper", "-dash", "..", "a/b", "a b", "a\n", "\xff", strings.Repeat("a", 64)} {
		_, err := h.Create(ctx, name, host.Spec{})
		rig.WantKind(t, err, fs.ErrInvalid, fmt.Sprintf("%q", name))
		_, err = h.Session(ctx, name)
		rig.WantKind(t, err, fs.ErrInvalid)
		rig.WantKind(t, h.Remove(ctx, name), fs.ErrInvalid)
	}
	_, err := h.Session(ctx, "nobody")
	rig.WantKind(t, err, fs.ErrNotExist, "nobody")
	rig.WantKind(t, h.Remove(ctx, "nobody"), fs.ErrNotExist, "nobody")
	taken := rig.SharedSession(t).Name()
	_, err = h.Create(ctx, taken, host.Spec{})
	rig.WantKind(t, err, fs.ErrExist, taken)
}

func TestSecondOpenIsRefused(t *testing.T) {
	config := host.Config{Dir: rig.StateDir(t), Assets: rig.AssetsDir}
	first := rig.OpenHost(t, config)
	_, err := host.Open(config)
	rig.WantKind(t, err, host.ErrLocked, config.Dir)
	rig.OpenHost(t, host.Config{Dir: config.Dir, Throwaway: true})
	rig.Must(t, first.Close())
	rig.OpenHost(t, config)
}

func TestDamagedSessionHidesNoOther(t *testing.T) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	ctx, s := rig.Context(t), rig.Create(t, h, "bad", host.Spec{})
	rig.Create(t, h, "good", host.Spec{})
	path := rig.SessionPath(dir, "bad", "session.json")
	whole, err := os.ReadFile(path)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(path, append([]byte("\uFEFF"), bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n"))...), 0o600))
	rig.Info(t, s)

	for text, kind := range map[string]error{
		"":                                    host.ErrDamaged,
		"{}":                                  host.ErrDamaged,
		string(whole[:len(whole)/2]):          host.ErrDamaged,
		`{"format": 2, "cpus": {"count": 1}}`: host.ErrNewerFormat,
	} {
		rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := h.Session(ctx, "bad")
		rig.WantKind(t, err, kind, path)
		rig.WantKind(t, s.Command(ctx, "true").Run(), kind, path)
		rig.WantKind(t, s.Update(ctx, func(*host.Spec) {}), kind, path)
		list, err := h.List(ctx)
		if err != nil || len(list) != 2 || list[0].State != host.Damaged || list[1].State != host.Asleep {
			t.Fatalf("List gave %+v (%v), want one damaged session and one asleep", list, err)
		}
		rig.WantKind(t, list[0].Err, kind, path)
		if now, _ := os.ReadFile(path); string(now) != text {
			t.Errorf("%q was overwritten with %q", text, now)
		}
	}
	rig.Must(t, h.Remove(ctx, "bad"))
}

func TestListSpansPages(t *testing.T) {
	dir := rig.StateDir(t)
	h := rig.OpenHost(t, host.Config{Dir: dir})
	rig.Create(t, h, "model", host.Spec{})
	want := []string{"model"}
	for i := range 1000 { // two full pages, and one more
		name := fmt.Sprintf("s%04d", i)
		want = append(want, name)
		rig.Must(t, os.Mkdir(rig.SessionPath(dir, name, ""), 0o700))
		defer os.RemoveAll(rig.SessionPath(dir, name, ""))
		for _, file := range []string{"session.json", "disk.img"} {
			rig.Must(t, os.Link(rig.SessionPath(dir, "model", file), rig.SessionPath(dir, name, file)))
		}
	}
	list, err := h.List(rig.Context(t))
	if !slices.EqualFunc(list, want, func(info host.Info, name string) bool { return info.Name == name && info.Err == nil }) {
		t.Errorf("listed %d sessions (%v), want all %d in order", len(list), err, len(want))
	}
}

func TestUpdatesAreCheckedAndNoneIsLost(t *testing.T) {
	h := rig.SharedDaemon(t)
	ctx, s := rig.Context(t), rig.NewSession(t, h, host.Spec{})
	rig.WantKind(t, s.Update(ctx, func(spec *host.Spec) { spec.Disk /= 2 }), fs.ErrInvalid, "shrink")
	rig.WantKind(t, s.Update(ctx, func(spec *host.Spec) { spec.Image = "tools" }), fs.ErrInvalid, "for life")
	const updates = 8
	var count atomic.Int64
	rig.RunConcurrently(t, updates, updates, func() {
		key := fmt.Sprint(count.Add(1))
		if err := s.Update(ctx, func(spec *host.Spec) { spec.Labels[key] = "" }); err != nil {
			t.Error(err)
		}
	})
	if labels := rig.Info(t, s).Spec.Labels; len(labels) != updates {
		t.Errorf("%d updates left the labels %q", updates, slices.Sorted(maps.Keys(labels)))
	}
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
