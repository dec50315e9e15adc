//go:build linux

package harness

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/guest/internal/backoff"
)

// A fakeRun lasts until it is killed.
type fakeRun struct {
	ctx  context.Context
	kill context.CancelFunc
}

func (r *fakeRun) Wait()        { <-r.ctx.Done() }
func (r *fakeRun) CleanUp()     {}
func (r *fakeRun) Usable() bool { return r.ctx.Err() == nil }

// superviseFakes supervises fake runs until ctx ends.
func superviseFakes(ctx context.Context) *Supervisor[*fakeRun] {
	return Supervise(func() (*fakeRun, bool) {
		run := new(fakeRun)
		run.ctx, run.kill = context.WithCancel(ctx)
		return run, ctx.Err() == nil
	}, ctx.Done())
}

func TestRestartsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := superviseFakes(t.Context())
		restartAfter := func(uptime time.Duration) time.Duration {
			run, _ := s.Current(t.Context())
			time.Sleep(uptime)
			run.kill()
			killed := time.Now()
			if next, ok := s.Current(t.Context()); !ok || next == run {
				t.Fatal("no new run followed the one that was killed")
			}
			return time.Since(killed)
		}
		got := []time.Duration{restartAfter(0), restartAfter(0), restartAfter(0), restartAfter(time.Minute)}
		if want := []time.Duration{backoff.First, 2 * backoff.First, 4 * backoff.First, backoff.First}; !slices.Equal(got, want) {
			t.Errorf("the delays were %v, want %v", got, want)
		}
	})
}

func TestNoRunFollowsAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		s := superviseFakes(ctx)
		synctest.Wait()
		stop()
		if _, ok := s.Current(t.Context()); ok {
			t.Error("Current returned a run after the stop")
		}
	})
}

func TestWithdrawnTurnKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		endFirst, thirdRan := make(chan struct{}), make(chan struct{})
		q.Add(func(ready <-chan struct{}) {
			<-ready
			<-endFirst
		})
		q.Add(func(<-chan struct{}) {})
		q.Add(func(ready <-chan struct{}) {
			<-ready
			close(thirdRan)
		})
		synctest.Wait()
		select {
		case <-thirdRan:
			t.Error("the third turn ran before the first had ended")
		default:
		}
		close(endFirst)
		<-thirdRan
	})
}
