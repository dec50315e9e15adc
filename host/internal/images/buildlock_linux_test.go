package images

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestLockBuildAdmitsOneBuilderAtATime(t *testing.T) {
	store := Store{Dir: t.TempDir()}
	var builders sync.WaitGroup
	var building atomic.Int32
	for range 8 {
		builders.Go(func() {
			for range 10 {
				unlock, err := store.LockBuild(t.Context(), "app")
				if err != nil {
					t.Error(err)
					return
				}
				if n := building.Add(1); n != 1 {
					t.Errorf("%d builders have the lock", n)
				}
				// A builder needs the store's lock, so the waiters must not hold that.
				if err := store.Sweep(); err != nil {
					t.Error(err)
				}
				runtime.Gosched()
				building.Add(-1)
				unlock()
			}
		})
	}
	builders.Wait()
}

func TestLockBuildObeysItsContext(t *testing.T) {
	store := Store{Dir: t.TempDir()}
	unlock, err := store.LockBuild(t.Context(), "app")
	if err != nil {
		t.Fatal(err)
	}
	cause := errors.New("interrupted")
	ctx, cancel := context.WithCancelCause(t.Context())
	go cancel(cause)
	if _, err := store.LockBuild(ctx, "app"); !errors.Is(err, cause) {
		t.Errorf("got %v, want the context's cause", err)
	}
	unlock()

	// The canceled waiter must not keep the lock.
	unlock, err = store.LockBuild(t.Context(), "app")
	if err != nil {
		t.Fatal(err)
	}
	unlock()
}
