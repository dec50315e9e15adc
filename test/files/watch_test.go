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
