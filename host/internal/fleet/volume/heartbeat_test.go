//go:build linux

package volume

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// cutFS makes each Stat wait while its link is locked, as a hard mount does while the server is away.
type cutFS struct {
	state.FS
	link cond.SlowLock
}

func (f *cutFS) Stat(path string) (fs.FileInfo, error) {
	f.link.Lock()()
	return f.FS.Stat(path)
}

func TestSilenceIsWaitedOutAndLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := &cutFS{FS: state.OS}
		v := join(t, fsys, t.TempDir(), "a")
		var log strings.Builder
		var logging sync.WaitGroup
		ctx, stopLogging := context.WithCancel(t.Context())
		logging.Go(func() { v.LogSilences(ctx, slog.New(slog.NewTextHandler(&log, nil))) })

		time.Sleep(3*maxSilence + beatInterval/2)
		if !v.IsSafe() {
			t.Error("a volume that answers is not safe")
		}
		mend := fsys.link.Lock()
		time.Sleep(maxSilence)
		waiting, cancel := context.WithTimeout(ctx, maxSilence)
		defer cancel()
		if err := v.WaitUntilSafe(waiting); !errors.Is(err, context.DeadlineExceeded) || v.IsSafe() {
			t.Errorf("a silent volume is safe: %v", err)
		}
		mend()
		must(t, v.WaitUntilSafe(ctx))

		synctest.Wait()
		stopLogging()
		logging.Wait()
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		if len(lines) != 2 || !strings.Contains(lines[0], "is silent") || !strings.Contains(lines[1], "answers again") {
			t.Errorf("the log is:\n%s", &log)
		}
	})
}

func TestIdleNodeLearnsThatItIsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := twoNodes(t)
		must(t, b.fence("a"))
		time.Sleep(beatInterval)
		synctest.Wait()
		if err := a.WaitUntilSafe(t.Context()); !errkind.Closed.Matches(err) {
			t.Errorf("got %v, want the node to have lost its locks", err)
		}
	})
}
