package admission

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

const unlimited = -1

// A request is a call of Reserve in the background.
type request struct {
	lease   *Lease
	err     error
	granted time.Time
	done    chan struct{}
}

// reserve starts a request, and returns once it has been answered or is waiting.
func reserve(ctx context.Context, m *Memory, size int64) *request {
	r := &request{done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.lease, r.err = m.Reserve(ctx, size, func() {})
		r.granted = time.Now()
	}()
	synctest.Wait()
	return r
}

func (r *request) wantGrantedAt(t *testing.T, want time.Time) {
	t.Helper()
	<-r.done
	if r.err != nil || !r.granted.Equal(want) {
		t.Errorf("the request ended at %v with %v, want it granted at %v", r.granted, r.err, want)
	}
}

func wantLoad(t *testing.T, m *Memory, wantUsed int64, wantWaiting int) {
	t.Helper()
	synctest.Wait()
	if used, waiting := m.Load(); used != wantUsed || waiting != wantWaiting {
		t.Errorf("%d bytes are used and %d requests wait, want %d and %d", used, waiting, wantUsed, wantWaiting)
	}
}

// evictable claims memory for a VM that releases it as soon as it is evicted.
func evictable(m *Memory, size int64) *Lease {
	var lease *Lease
	lease = m.Claim(size, func() { lease.Release() })
	return lease
}

func TestRequestOverTheLimitIsRefused(t *testing.T) {
	if _, err := NewMemory(4, unlimited).Reserve(t.Context(), 5, nil); !errkind.NoCapacity.Matches(err) {
		t.Errorf("got %v, want NoCapacity", err)
	}
}

func TestRequestsAreGrantedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(1, unlimited)
		holder := evictable(m, 1)
		first := reserve(t.Context(), m, 1)
		second := reserve(t.Context(), m, 1)
		holder.Release()
		first.wantGrantedAt(t, time.Now())
		wantLoad(t, m, 1, 1)
		first.lease.Rollback()
		second.wantGrantedAt(t, time.Now())
	})
}

func TestEvictionComesAfterExactlyTheMinimumIdleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(1, unlimited)
		vm := evictable(m, 1)
		vm.SetIdle(time.Now())
		r := reserve(t.Context(), m, 1)

		time.Sleep(MinIdle - time.Nanosecond)
		vm.SetBusy()
		time.Sleep(time.Hour)
		vm.SetIdle(time.Now())
		r.wantGrantedAt(t, time.Now().Add(MinIdle))
	})
}

func TestOnlyTheLongestIdleAreEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(7, unlimited)
		for _, size := range []int64{1, 2, 4} {
			evictable(m, size).SetIdle(time.Now())
			time.Sleep(time.Minute)
		}
		reserve(t.Context(), m, 2).wantGrantedAt(t, time.Now())
		wantLoad(t, m, 4+2, 0)
	})
}

func TestRequestThatCannotFitEvictsNothingAndBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(4, unlimited)
		evictable(m, 2) // stays busy
		evictable(m, 1).SetIdle(time.Now().Add(-time.Hour))
		reserve(t.Context(), m, 3)
		reserve(t.Context(), m, 1).wantGrantedAt(t, time.Now())
		wantLoad(t, m, 4, 1)
	})
}

func TestStuckEvictionIsFollowedByAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(2, unlimited)
		m.Claim(1, func() { <-t.Context().Done() }).SetIdle(time.Now().Add(-time.Hour))
		evictable(m, 1).SetIdle(time.Now().Add(-time.Minute))
		reserve(t.Context(), m, 1).wantGrantedAt(t, time.Now().Add(EvictionTimeout))
	})
}

func TestCommitFreesTheBootSlotAndUnusedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(unlimited, 1)
		first := reserve(t.Context(), m, 4)
		second := reserve(t.Context(), m, 1)
		wantLoad(t, m, 5, 1)
		first.lease.Commit(2)
		first.lease.Rollback() // does nothing after Commit
		second.wantGrantedAt(t, time.Now())
		wantLoad(t, m, 3, 0)
	})
}

func TestCanceledWaitForABootSlotFreesItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(unlimited, 1)
		reserve(t.Context(), m, 1)
		ctx, cancel := context.WithCancel(t.Context())
		r := reserve(ctx, m, 2)
		cancel()
		wantLoad(t, m, 1, 0)
		if !errors.Is(r.err, context.Canceled) {
			t.Errorf("got %v, want Canceled", r.err)
		}
	})
}

func TestDrainRefusesOnlyRequestsThatWouldWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(2, unlimited)
		evictable(m, 1)
		before := reserve(t.Context(), m, 2)
		m.Drain()
		after := reserve(t.Context(), m, 2)
		if !errors.Is(before.err, ErrDraining) || !errors.Is(after.err, ErrDraining) {
			t.Errorf("got %v and %v, want ErrDraining", before.err, after.err)
		}
		reserve(t.Context(), m, 1).wantGrantedAt(t, time.Now())
	})
}
