//go:build linux

package files

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A watch is an open watch whose events a test takes one at a time.
type watch struct {
	t    *testing.T
	next func() (host.FileEvent, error, bool)
}

func startWatch(ctx context.Context, t *testing.T, s *host.Session, dir string, recursive bool) watch {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	t.Cleanup(cancel)
	events, err := s.Watch(ctx, dir, host.WatchOptions{Recursive: recursive})
	rig.Must(t, err)
	next, stop := iter.Pull2(events)
	t.Cleanup(stop)
	return watch{t, next}
}

// want checks the next events, each of which is written as "created name".
func (w watch) want(want ...string) {
	w.t.Helper()
	var got []string
	for range want {
		event, err, _ := w.next()
		got = append(got, fmt.Sprint(event.Op, " ", event.Name))
		if err != nil || !slices.Equal(got, want[:len(got)]) {
			w.t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	}
}

// end skips the remaining events, and returns the error that follows them.
func (w watch) end() error {
	for {
		if _, err, ok := w.next(); err != nil || !ok {
			return err
		}
	}
}

func TestWatchReportsEachKindOfChange(t *testing.T) {
	defer rig.HoldCuts()() // a cut ends a watch
	s := rig.SharedSession(t)
	// The first directory is on the overlay, and the second on a tmpfs.
	for _, dir := range []string{rig.GuestDirWith(t, s, ""), "/dev/shm/watched"} {
		ctx := rig.Context(t)
		rig.Must(t, s.MkdirAll(ctx, dir, 0o755))
		w := startWatch(ctx, t, s, dir, false)
		rig.Must(t, s.WriteFile(ctx, dir+"/f", []byte("new"), 0o644))
		w.want("created f", "written f")
		rig.Must(t, s.SetXattr(ctx, dir+"/f", "user.a", "b"))
		w.want("changed f")
		rig.Must(t, s.WriteFile(ctx, dir+"/f", []byte("again"), 0o644))
		w.want("written f")
		rig.WantOutput(t, s, "cd "+dir+"; echo more >>f; chmod 600 f; mv f '#1'; chmod 644 '#1'; mkdir d; : >d/unseen; chmod 700 .", "")
		w.want("written f", "changed f", "renamed f", "created #1", "changed #1", "created d", "changed .")
		rig.Must(t, s.Remove(ctx, dir+"/#1"))
		w.want("removed #1")
		rig.Must(t, s.RemoveAll(ctx, dir))
		w.want("removed d")
		wantError(t, w.end(), fs.ErrNotExist)
	}
}

func TestWatchRecursive(t *testing.T) {
	defer rig.HoldCuts()()
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "mkdir -p top/old/deep outside/in; echo x >outside/in/f; ln -s top link")
	w := startWatch(ctx, t, s, dir+"/link", true)
	rig.Must(t, s.WriteFile(ctx, dir+"/top/old/deep/f", nil, 0o644))
	w.want("created old/deep/f", "written old/deep/f")
	rig.Must(t, s.MkdirAll(ctx, dir+"/top/a/b", 0o755))
	w.want("created a", "created a/b")
	rig.Must(t, s.Rename(ctx, dir+"/outside", dir+"/top/a/b/moved"))
	w.want("created a/b/moved", "created a/b/moved/in", "created a/b/moved/in/f", "written a/b/moved/in/f")
	rig.Must(t, s.Rename(ctx, dir+"/top/a", dir+"/gone"))
	rig.Must(t, s.Remove(ctx, dir+"/gone/b/moved/in/f"))
	rig.Must(t, s.Remove(ctx, dir+"/top/old/deep/f"))
	w.want("renamed a", "removed old/deep/f")
}

func TestWatchRefusals(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, ": >f; mkdir -m 700 private")
	wantError(t, rig.ErrOf(s.Watch(ctx, dir+"/no", host.WatchOptions{})), fs.ErrNotExist)
	wantError(t, rig.ErrOf(s.Watch(ctx, dir+"/f", host.WatchOptions{})), syscall.ENOTDIR)
	wantError(t, rig.ErrOf(s.As("nobody").Watch(ctx, dir+"/private", host.WatchOptions{})), fs.ErrPermission)
}

func TestWatchCoversADirectoryOnceItsUserMayReadIt(t *testing.T) {
	defer rig.HoldCuts()()
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "mkdir -m 700 private")
	w := startWatch(ctx, t, s.As("nobody"), dir, true)
	rig.WantOutput(t, s, "cd "+dir+"; : >private/f; chmod 755 private", "")
	w.want("changed private", "created private/f")
}

func TestWatchThatIsNotReadOverflows(t *testing.T) {
	defer rig.HoldCuts()()
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "")
	w := startWatch(ctx, t, s, dir, false)
	// Long names fill the buffers on the way to the client, and two files in turn keep Linux from merging the events.
	rig.WantOutput(t, s, "cd "+dir+`; perl -e 'open A, ">", "a" x 255; open B, ">", "b" x 255;
		for (1..100000) { syswrite A, "x"; syswrite B, "x" }'`, "")
	rig.Must(t, rig.ErrOf(s.Stat(ctx, dir)))
	wantError(t, w.end(), host.ErrExhausted)
}

func TestWatchLimitAndLifecycle(t *testing.T) {
	defer rig.HoldCuts()()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{IdleTimeout: -1})
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "")
	canceled, cancel := context.WithCancel(ctx)
	defer cancel()
	first := startWatch(canceled, t, s, dir, false)
	var last watch
	for range 31 {
		last = startWatch(ctx, t, s, dir, false)
	}
	wantError(t, rig.ErrOf(s.Watch(ctx, dir, host.WatchOptions{})), host.ErrExhausted)
	rig.Must(t, s.WriteFile(ctx, dir+"/f", []byte("text"), 0o644))
	rig.WantGuestFile(t, s, dir+"/f", "text")
	last.want("created f", "written f")

	// roomReturns waits until a watch can start. The guest learns a moment after the client that a watch has ended.
	roomReturns := func() {
		rig.PollUntil(t, "there is room for a watch", func() bool { return rig.ErrOf(s.Watch(ctx, dir, host.WatchOptions{})) == nil })
	}
	cancel()
	wantError(t, first.end(), context.Canceled)
	roomReturns()
	rig.Pause(t, s)
	wantError(t, last.end(), host.ErrInterrupted)
	roomReturns()

	w := startWatch(ctx, t, s, dir, true)
	rig.Sleep(t, s)
	wantError(t, w.end(), host.ErrInterrupted)

	w = startWatch(ctx, t, s, dir, true)
	rig.SetIdleTimeout(t, s, time.Second)
	wantError(t, w.end(), host.ErrInterrupted)
}

func TestWatchDoesNotBlockAFork(t *testing.T) {
	h := rig.SharedHost(t)
	s := rig.NewSession(t, h, host.Spec{IdleTimeout: -1})
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "")
	startWatch(ctx, t, s, dir, true)
	forked := rig.Fork(t, h, s, rig.WithMemory, 1)[0]
	defer rig.HoldCuts()()
	w := startWatch(ctx, t, forked, dir, false)
	rig.Must(t, forked.Mkdir(ctx, dir+"/d", 0o755))
	w.want("created d")
}
