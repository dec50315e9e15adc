//go:build linux

package volume

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
)

func TestLockConflicts(t *testing.T) {
	root, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "mount")
	must(t, os.Symlink(root, elsewhere))
	a, b := join(t, state.OS, root, "a"), join(t, state.OS, elsewhere, "b")
	for _, c := range []struct {
		held, wanted int
		name         string
		want         error
	}{
		{unix.LOCK_EX, unix.LOCK_EX, "held", unix.EWOULDBLOCK},
		{unix.LOCK_EX, unix.LOCK_SH, "held", unix.EWOULDBLOCK},
		{unix.LOCK_SH, unix.LOCK_EX, "held", unix.EWOULDBLOCK},
		{unix.LOCK_SH, unix.LOCK_SH, "held", nil},
		{unix.LOCK_EX, unix.LOCK_EX, "another", nil},
	} {
		unlock, err := a.Lock(t.Context(), filepath.Join(root, "held"), c.held|unix.LOCK_NB)
		must(t, err)
		for _, v := range []*Volume{a, b} {
			unlockSecond, err := v.Lock(t.Context(), filepath.Join(v.root, c.name), c.wanted|unix.LOCK_NB)
			if !errors.Is(err, c.want) {
				t.Errorf("%+v on node %s: got %v", c, v.self.Name, err)
			}
			if err == nil {
				unlockSecond()
			}
		}
		unlock()
	}
}

func TestLockWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, dir := twoNodes(t)
		unlock, err := a.Lock(t.Context(), dir, unix.LOCK_EX)
		must(t, err)
		began := time.Now()
		time.AfterFunc(2*time.Second, unlock)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := b.Lock(ctx, dir, unix.LOCK_EX); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the wait to end with its context", err)
		}
		unlockSecond, err := b.Lock(t.Context(), dir, unix.LOCK_EX)
		must(t, err)
		unlockSecond()
		if waited := time.Since(began); waited < 2*time.Second || waited > 2100*time.Millisecond {
			t.Errorf("a lock that was free after 2s was taken after %v", waited)
		}
	})
}
