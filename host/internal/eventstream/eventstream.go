// Package eventstream is the resumable client of a host's lifecycle events, and of a session's activity log.
package eventstream

import (
	"context"

	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Watcher is a position in a host's events. It holds no stream open except during Each.
type Watcher struct {
	client pb.SessionServiceClient
	cursor *pb.EventCursor
}

// Start returns a Watcher whose first event is the next one that happens.
func Start(ctx context.Context, client pb.SessionServiceClient) (*Watcher, error) {
	w := &Watcher{client: client}
	return w, w.watch(ctx, func(*pb.Event) bool { return false })
}

// Each calls yield with each event until yield returns false. It reconnects whenever the connection is lost.
func (w *Watcher) Each(ctx context.Context, yield func(*pb.Event) bool) error {
	return w.watch(ctx, func(event *pb.Event) bool { return event == nil || yield(event) })
}

// watch calls handle for each response. The first response of each stream has a nil event.
func (w *Watcher) watch(ctx context.Context, handle func(*pb.Event) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var backoff retry.Backoff
	for {
		stream, err := w.client.WatchEvents(ctx, &pb.WatchEventsRequest{Cursor: w.cursor})
		for err == nil {
			var response *pb.WatchEventsResponse
			if response, err = stream.Recv(); err != nil {
				break
			}
			backoff.Reset()
			w.cursor = response.GetCursor()
			if !handle(response.GetEvent()) {
				return nil
			}
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
	}
}
