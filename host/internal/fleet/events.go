//go:build linux

package fleet

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// An eventWatch merges the events of every node into one client's stream. Each node numbers its own events,
// so the client's cursor holds a cursor for each node. The client can then resume through any node.
type eventWatch struct {
	node   *Node
	stream grpc.ServerStream
	fail   context.CancelCauseFunc

	sending cond.SlowLock
	cursors cursors // guarded by sending
}

// gatherEvents serves WatchEvents.
func (n *Node) gatherEvents(ctx context.Context, rpc *server.RPC) error {
	ctx, fail := context.WithCancelCause(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer fail(nil)
	resumed := rpc.Request.(*pb.WatchEventsRequest).GetCursor()
	w := &eventWatch{node: n, stream: rpc.Stream, fail: fail, cursors: parseCursors(resumed.GetHost())}
	nodes := n.everyNode()
	if resumed == nil {
		w.startAtEnd(ctx, nodes)
	}
	if err := w.send("", nil); err != nil {
		return err
	}
	followed := map[string]bool{}
	for next := true; next; next = cond.Sleep(ctx, renewInterval) {
		maps.DeleteFunc(followed, func(id string, _ bool) bool { return !n.members.isLive(id) })
		for _, node := range nodes {
			if !followed[node.ID] {
				followed[node.ID] = true
				following.Go(func() { w.follow(ctx, node) })
			}
		}
		nodes = n.everyNode()
	}
	return context.Cause(ctx)
}

// startAtEnd asks each node where its events end now.
func (w *eventWatch) startAtEnd(ctx context.Context, nodes []state.Node) {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for _, node := range nodes {
		asking.Go(func() {
			_ = w.read(ctx, node, nil, func(first *pb.WatchEventsResponse) bool { // a node that doesn't answer is read from its start
				defer w.sending.Lock()()
				w.cursors[node.ID] = first.GetCursor()
				return false
			})
		})
	}
	asking.Wait()
}

// follow passes a node's events on for as long as the node lives.
func (w *eventWatch) follow(ctx context.Context, node state.Node) {
	for next := true; next && w.node.members.isLive(node.ID); next = cond.Sleep(ctx, renewInterval/4) {
		unlock := w.sending.Lock()
		from := w.cursors[node.ID]
		unlock()
		if from == nil {
			from = &pb.EventCursor{}
		}
		err := w.read(ctx, node, from, func(response *pb.WatchEventsResponse) bool { return w.send(node.ID, response) == nil })
		if errkind.Exhausted.Matches(err) || errkind.NotFound.Matches(err) { // the client has missed events, or its project has gone
			w.fail(err)
		}
	}
}

// read calls handle with each of a node's responses, until handle returns false.
func (w *eventWatch) read(ctx context.Context, node state.Node, from *pb.EventCursor, handle func(*pb.WatchEventsResponse) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sessions, ctx, err := w.node.sessionsOf(ctx, node)
	if err != nil {
		return err
	}
	stream, err := sessions.WatchEvents(ctx, &pb.WatchEventsRequest{Cursor: from})
	for err == nil {
		var response *pb.WatchEventsResponse
		if response, err = stream.Recv(); err == nil && !handle(response) {
			return nil
		}
	}
	return err
}

// send passes on one node's response, unless it has no event or a repeated one. With nil, it sends the client's first response.
func (w *eventWatch) send(id string, response *pb.WatchEventsResponse) error {
	defer w.sending.Lock()()
	if response != nil {
		last, next := w.cursors[id], response.GetCursor()
		if response.GetEvent() == nil || last.GetHost() == next.GetHost() && last.GetNext() >= next.GetNext() {
			return nil
		}
		w.cursors[id] = next
	}
	if len(w.cursors) > maxCursors {
		maps.DeleteFunc(w.cursors, func(id string, _ *pb.EventCursor) bool { return !w.node.members.isLive(id) })
	}
	return w.stream.SendMsg(&pb.WatchEventsResponse{Event: response.GetEvent(), Cursor: &pb.EventCursor{Host: w.cursors.String()}})
}

// maxCursors is how many nodes a client's cursor can have before it loses those that have gone.
const maxCursors = 256

// cursors are by the ID of their node.
type cursors map[string]*pb.EventCursor

func (c cursors) String() string {
	values := url.Values{}
	for id, cursor := range c {
		values.Set(id, fmt.Sprint(cursor.GetNext(), ".", cursor.GetHost()))
	}
	return values.Encode()
}

// parseCursors leaves out what it can't read, such as the cursor of a single host.
func parseCursors(text string) cursors {
	values, _ := url.ParseQuery(text)
	c := cursors{}
	for id := range values {
		number, log, _ := strings.Cut(values.Get(id), ".")
		if next, err := strconv.ParseUint(number, 10, 64); err == nil {
			c[id] = &pb.EventCursor{Host: strings.ToValidUTF8(log, ""), Next: next}
		}
	}
	return c
}
