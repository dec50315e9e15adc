package retry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
)

var (
	errLost        = status.Error(codes.Unavailable, "lost")
	errInterrupted = errkind.Interrupted.Errorf("going to sleep")
	errNotFound    = errkind.NotFound.Errorf("no such session")
)

// failing returns an RPC that fails with each of errs in order, and then succeeds.
func failing(errs ...error) RPC[string, string] {
	return func(_ context.Context, request string, _ ...grpc.CallOption) (string, error) {
		if len(errs) == 0 {
			return "re: " + request, nil
		}
		err := errs[0]
		errs = errs[1:]
		return "", err
	}
}

func TestDoRetriesOnlyWhatMayPass(t *testing.T) {
	for _, c := range []struct {
		err     error
		retried bool
	}{
		{errLost, true},
		{status.Error(codes.Canceled, "the server stopped"), true},
		{errInterrupted, true},
		{errNotFound, false},
		{errkind.Draining.Errorf("draining"), false},
		{status.Error(codes.Unimplemented, "unknown method"), false},
	} {
		synctest.Test(t, func(t *testing.T) {
			response, err := Do(t.Context(), failing(c.err), "hello")
			if c.retried && (err != nil || response != "re: hello") || !c.retried && !errors.Is(err, c.err) {
				t.Errorf("after %v: got %q, %v; want retried = %v", c.err, response, err, c.retried)
			}
		})
	}
}

func TestRemove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := Remove(t.Context(), failing(errLost, errNotFound), ""); err != nil {
			t.Errorf("when the first answer was lost, got %v, want success", err)
		}
		if err := Remove(t.Context(), failing(errNotFound), ""); !errors.Is(err, errNotFound) {
			t.Errorf("when there was nothing to remove, got %v, want %v", err, errNotFound)
		}
	})
}

func TestBackoffSlowsDownAndGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			backoff Backoff
			delays  []time.Duration
			err     error
		)
		began := time.Now()
		for err == nil {
			before := time.Now()
			err = backoff.Wait(t.Context(), errLost)
			if err == nil {
				delays = append(delays, time.Since(before))
			}
		}
		if delays[0] != time.Millisecond || !slices.IsSorted(delays) || slices.Max(delays) != maxDelay {
			t.Errorf("the delays begin with %v, want them to grow from 1ms to %v", delays[:20], maxDelay)
		}
		if took := time.Since(began); took < Limit || took > Limit+maxDelay {
			t.Errorf("gave up after %v, want %v", took, Limit)
		}
		if !errors.Is(err, hosterr.ErrUnreachable) || !strings.HasSuffix(err.Error(), "no connection for 1m0s: lost") || LostConnection(err) {
			t.Errorf("the final error is %q, want a plain one that is not retried again", err)
		}
	})
}

func TestBackoffKeepsTheKindOfItsLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := Do(t.Context(), failing(slices.Repeat([]error{errInterrupted}, 1000)...), "")
		if !errors.Is(err, hosterr.ErrInterrupted) || !strings.Contains(err.Error(), "going to sleep") {
			t.Errorf("got %v, want ErrInterrupted with the server's message", err)
		}
	})
}

func TestProgressRestartsTheLimit(t *testing.T) {
	for name, c := range map[string]struct {
		progress func(*Backoff)
		goesOn   bool
	}{
		"a reset":         {(*Backoff).Reset, true},
		"a long attempt":  {func(b *Backoff) { b.ResetIfLongLived(time.Now().Add(-Limit / 2)) }, true},
		"a short attempt": {func(b *Backoff) { b.ResetIfLongLived(time.Now().Add(-time.Second)) }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var backoff Backoff
			if err := backoff.Wait(t.Context(), errLost); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * Limit)
			c.progress(&backoff)
			if err := backoff.Wait(t.Context(), errLost); (err == nil) != c.goesOn {
				t.Errorf("after %s: got %v, want another attempt = %v", name, err, c.goesOn)
			}
		})
	}
}

func TestContextEndsTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_, err := Do(ctx, failing(slices.Repeat([]error{errLost}, 1000)...), "")
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v, want the deadline after 1s", err, time.Since(began))
		}
		if err := ContextError(ctx, errkind.NoCapacity.Errorf("full")); !errkind.NoCapacity.Matches(err) {
			t.Errorf("got %v, want the reason why the deadline was missed", err)
		}
	})
}
