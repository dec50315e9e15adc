//go:build linux

package test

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
)

// eachLasting is eachHost for a test that needs the host's directory.
func eachLasting(t *testing.T, test func(t *testing.T, h *host.Host, dir string)) {
	t.Run("open", func(t *testing.T) {
		dir := lastingDir(t)
		test(t, lastingHost(t, host.Config{Dir: dir}), dir)
	})
	t.Run("connect", func(t *testing.T) {
		process := startHostProcess(t)
		test(t, process.connect(), process.dir)
	})
}

func TestHousekeepingNeverWakes(t *testing.T) {
	eachLasting(t, func(t *testing.T, h *host.Host, dir string) {
		ctx, s := testContext(t), createNamed(t, h, "quiet", host.Spec{Labels: map[string]string{"team": "a", "old": "x"}})
		must(t, s.Update(ctx, func(spec *host.Spec) {
			spec.CPUs, spec.Labels["team"] = 2, "b"
			delete(spec.Labels, "old")
		}))
		must(t, s.Sleep(ctx))
		_, err := s.Logs(ctx)
		must(t, err)
		list, err := h.List(ctx)
		must(t, err)
		info := infoOf(t, s)
		want := host.Spec{Image: "base", ImageDigest: info.ImageDigest, CPUs: 2, Memory: 512 << 20, Disk: 10 << 30, IdleTimeout: 5 * time.Minute, OnIdle: host.Asleep, Labels: map[string]string{"team": "b"}}
		if info.State != host.Asleep || !reflect.DeepEqual(info.Spec, want) || !reflect.DeepEqual(list, []host.Info{info}) {
			t.Errorf("Info is %+v and List %+v, want both asleep with %+v", info, list, want)
		}
		if _, err := os.Stat(sessionPath(dir, "quiet", "console.log")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a boot has made the console's log (%v)", err)
		}

		// Without its disk it could not boot, yet it can be removed.
		must(t, os.Remove(sessionPath(dir, "quiet", "disk.img")))
		must(t, h.Remove(ctx, "quiet"))
		if left, err := os.ReadDir(filepath.Join(dir, "sessions")); len(left) > 0 || err != nil {
			t.Errorf("%v is left (%v)", left, err)
		}
		wantKind(t, s.Command(ctx, "true").Run(), fs.ErrNotExist, "quiet")
	})
}

func TestBadSessionNames(t *testing.T) {
	eachHost(t, func(t *testing.T, h *host.Host) {
		ctx := testContext(t)
		for _, name := range []string{"", "Upper", "-dash", "..", "a/b", "a b", "a\n", "\xff", strings.Repeat("a", 64)} {
			_, err := h.Create(ctx, name, host.Spec{})
			wantKind(t, err, fs.ErrInvalid, fmt.Sprintf("%q", name))
			_, err = h.Session(ctx, name)
			wantKind(t, err, fs.ErrInvalid)
			wantKind(t, h.Remove(ctx, name), fs.ErrInvalid)
		}
		_, err := h.Session(ctx, "nobody")
		wantKind(t, err, fs.ErrNotExist, "nobody")
		wantKind(t, h.Remove(ctx, "nobody"), fs.ErrNotExist, "nobody")
		taken := sharedSession(t).Name()
		_, err = h.Create(ctx, taken, host.Spec{})
		wantKind(t, err, fs.ErrExist, taken)
	})
}

func TestSecondOpenIsRefused(t *testing.T) {
	config := host.Config{Dir: lastingDir(t), Assets: assetsDir}
	first := lastingHost(t, config)
	_, err := host.Open(config)
	wantKind(t, err, host.ErrLocked, config.Dir)
	lastingHost(t, host.Config{Dir: config.Dir, Throwaway: true})
	must(t, first.Close())
	lastingHost(t, config)
}

func TestDamagedSessionHidesNoOther(t *testing.T) {
	eachLasting(t, func(t *testing.T, h *host.Host, dir string) {
		ctx, s := testContext(t), createNamed(t, h, "bad", host.Spec{})
		createNamed(t, h, "good", host.Spec{})
		path := sessionPath(dir, "bad", "session.json")
		whole, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, append([]byte("\uFEFF"), bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n"))...), 0o600))
		infoOf(t, s)

		for text, kind := range map[string]error{
			"":                                    host.ErrDamaged,
			"{}":                                  host.ErrDamaged,
			string(whole[:len(whole)/2]):          host.ErrDamaged,
			`{"format": 2, "cpus": {"count": 1}}`: host.ErrNewerFormat,
		} {
			must(t, os.WriteFile(path, []byte(text), 0o600))
			_, err := h.Session(ctx, "bad")
			wantKind(t, err, kind, path)
			wantKind(t, s.Command(ctx, "true").Run(), kind, path)
			wantKind(t, s.Update(ctx, func(*host.Spec) {}), kind, path)
			list, err := h.List(ctx)
			if err != nil || len(list) != 2 || list[0].State != host.Damaged || list[1].State != host.Asleep {
				t.Fatalf("List gave %+v (%v), want one damaged session and one asleep", list, err)
			}
			wantKind(t, list[0].Err, kind, path)
			if now, _ := os.ReadFile(path); string(now) != text {
				t.Errorf("%q was overwritten with %q", text, now)
			}
		}
		must(t, h.Remove(ctx, "bad"))
	})
}

func TestListSpansPages(t *testing.T) {
	eachLasting(t, func(t *testing.T, h *host.Host, dir string) {
		createNamed(t, h, "model", host.Spec{})
		want := []string{"model"}
		for i := range 1000 { // two full pages, and one more
			name := fmt.Sprintf("s%04d", i)
			want = append(want, name)
			must(t, os.Mkdir(sessionPath(dir, name, ""), 0o700))
			defer os.RemoveAll(sessionPath(dir, name, ""))
			for _, file := range []string{"session.json", "disk.img"} {
				must(t, os.Link(sessionPath(dir, "model", file), sessionPath(dir, name, file)))
			}
		}
		list, err := h.List(testContext(t))
		if !slices.EqualFunc(list, want, func(info host.Info, name string) bool { return info.Name == name && info.Err == nil }) {
			t.Errorf("listed %d sessions (%v), want all %d in order", len(list), err, len(want))
		}
	})
}

func TestUpdatesAreCheckedAndNoneIsLost(t *testing.T) {
	eachHost(t, func(t *testing.T, h *host.Host) {
		ctx, s := testContext(t), newSession(t, h, host.Spec{})
		wantKind(t, s.Update(ctx, func(spec *host.Spec) { spec.Disk /= 2 }), fs.ErrInvalid, "shrink")
		wantKind(t, s.Update(ctx, func(spec *host.Spec) { spec.Image = "tools" }), fs.ErrInvalid, "for life")
		const updates = 8
		var count atomic.Int64
		overlap(t, updates, updates, func() {
			key := fmt.Sprint(count.Add(1))
			if err := s.Update(ctx, func(spec *host.Spec) { spec.Labels[key] = "" }); err != nil {
				t.Error(err)
			}
		})
		if labels := infoOf(t, s).Spec.Labels; len(labels) != updates {
			t.Errorf("%d updates left the labels %q", updates, slices.Sorted(maps.Keys(labels)))
		}
	})
}

func TestNextBootHasTheNewSpecAndTheOldImage(t *testing.T) {
	t.Parallel()
	ctx := testContext(t)
	assets, image := spoiledAssets(t, "base.img")
	must(t, os.Symlink(filepath.Join(assetsDir, "base.img"), image))
	h := lastingHost(t, host.Config{Assets: assets})
	s := createNamed(t, h, "grown", host.Spec{Memory: 256 << 20, Disk: 256 << 20})
	type shape struct{ cpus, memoryMiB, freeMiB int }
	measure := func() (m shape) {
		_, err := fmt.Sscan(output(t, script(t, s, `nproc; set -- $(grep MemTotal /proc/meminfo); echo $(($2 >> 10)) $(($(stat -fc '%a * %S' /) >> 20))`)),
			&m.cpus, &m.memoryMiB, &m.freeMiB)
		must(t, err)
		return m
	}
	output(t, script(t, s, "seq 1 1000 >/root/f; ! fallocate -l 512M /root/big; rm /root/big; sync"))
	before := measure()

	must(t, s.Update(ctx, func(spec *host.Spec) { spec.CPUs, spec.Memory, spec.Disk = 2, 512<<20, 1280<<20 }))
	must(t, os.Remove(image))
	must(t, fixture.Disk(ctx, image, fixture.Files{"other": nil}))
	if now := measure(); now != before {
		t.Errorf("the running VM went from %+v to %+v", before, now)
	}
	if infoOf(t, createNamed(t, h, "later", host.Spec{})).ImageDigest == infoOf(t, s).ImageDigest {
		t.Error("a new session has the image that was replaced")
	}

	checkSleep(t, s)
	// Of the added 1024 MiB, inodes take 16, and ext4 holds back 11 more for its own use.
	if after := measure(); after.cpus != 2 || after.memoryMiB < before.memoryMiB+240 || after.freeMiB < before.freeMiB+990 {
		t.Errorf("the next boot went from %+v to %+v", before, after)
	}
	expect(t, s, "fallocate -l 1G /root/big && cksum </root/f", seqChecksum)
}
