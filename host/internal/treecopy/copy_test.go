package treecopy

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/protocol"
)

// An olderGuest is a source and a target that does no step of a batch. Each write waits for its result.
type olderGuest struct {
	source
	target
	started atomic.Int32
	results chan error
}

func (*olderGuest) readBatch(_ context.Context, steps []guestfs.Step) []guestfs.Result {
	return make([]guestfs.Result, len(steps))
}

func (g *olderGuest) writeBatch(ctx context.Context, steps []guestfs.Step) []guestfs.Result {
	return g.readBatch(ctx, steps)
}

func (*olderGuest) open(context.Context, string, fs.FileInfo) (io.ReadSeekCloser, error) {
	return struct {
		io.Seeker
		io.ReadCloser
	}{nil, io.NopCloser(strings.NewReader(""))}, nil
}

func (g *olderGuest) write(ctx context.Context, _ string, _ fs.FileInfo, _ io.Reader) error {
	g.started.Add(1)
	select {
	case err := <-g.results:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestWhatBatchesLeaveIsCopiedConcurrently(t *testing.T) {
	info, err := fstest.MapFS{"f": {}}.Stat("f")
	if err != nil {
		t.Fatal(err)
	}
	for _, count := range []int{entriesInFlight + 1, 2 * batchesInFlight * protocol.MaxBatchSteps} {
		for _, want := range []error{nil, syscall.ENOSPC, context.Canceled} {
			synctest.Test(t, func(t *testing.T) {
				guest := &olderGuest{results: make(chan error)}
				files := &tree{source: guest}
				for i := range count {
					files.add(&entry{strconv.Itoa(i), info})
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				done := make(chan error)
				go func() { done <- files.copyTo(ctx, guest, nil) }()
				synctest.Wait()
				if got := guest.started.Load(); got != entriesInFlight {
					t.Errorf("%d of %d files are in flight, want %d", got, count, entriesInFlight)
				}
				switch {
				case want == nil:
					close(guest.results)
				case errors.Is(want, context.Canceled):
					cancel()
				default:
					guest.results <- want
				}
				if err := <-done; !errors.Is(err, want) || (want == nil) != (int(guest.started.Load()) == count) {
					t.Errorf("got %v after %d of %d files, want %v", err, guest.started.Load(), count, want)
				}
			})
		}
	}
}

// A vanishedEntry was removed after its directory was listed.
type vanishedEntry struct{ fs.DirEntry }

func (vanishedEntry) Name() string               { return "gone" }
func (vanishedEntry) IsDir() bool                { return false }
func (vanishedEntry) Info() (fs.FileInfo, error) { return nil, syscall.ENOENT }

func TestVanishedEntriesCountAgainstTheLimits(t *testing.T) {
	for _, nearlyFull := range []*tree{{entryCount: maxEntries - 1}, {pathBytes: maxPathBytes - len("gone")}} {
		_, err := nearlyFull.addListed(t.Context(), &entry{name: "."}, new(filter), []fs.DirEntry{vanishedEntry{}, vanishedEntry{}})
		if !errors.Is(err, hosterr.ErrExhausted) || len(nearlyFull.skipped) != 1 {
			t.Errorf("got %v with %d entries skipped, want ErrExhausted with 1", err, len(nearlyFull.skipped))
		}
	}
}
