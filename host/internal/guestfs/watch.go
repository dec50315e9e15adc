package guestfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Watch returns once a watch is in place. The sequence has the watch's events, with valid names and known operations,
// and then an error. The watch ends when ctx does, or when a loop over the sequence ends.
func (c Client) Watch(ctx context.Context, dir string, recursive bool) (iter.Seq2[*pb.FileEvent, error], error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := c.openWatch(ctx, &pb.WatchDirRequest{File: c.ref(dir), Recursive: recursive})
	if err != nil {
		cancel()
		return nil, pathError("watch", dir, err)
	}
	return func(yield func(*pb.FileEvent, error) bool) {
		defer cancel()
		err := receiveEvents(stream, recursive, func(event *pb.FileEvent) bool { return yield(event, nil) })
		if err == nil {
			return
		}
		// The watch is not resumed, since that would hide the changes in between.
		if retry.LostConnection(err) || errors.Is(err, io.EOF) {
			err = fmt.Errorf("%w: the connection to the guest was lost", hosterr.ErrInterrupted)
		}
		yield(nil, pathError("watch", dir, retry.ContextError(ctx, err)))
	}, nil
}

// openWatch returns a stream on which the guest has confirmed the watch.
func (c Client) openWatch(ctx context.Context, request *pb.WatchDirRequest) (pb.FileService_WatchDirClient, error) {
	var backoff retry.Backoff
	for {
		stream, err := c.service().WatchDir(ctx, request)
		if err == nil {
			_, err = stream.Recv()
		}
		if err == nil {
			return stream, nil
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

// receiveEvents passes on events until the stream fails. It returns nil if deliver returns false.
func receiveEvents(stream pb.FileService_WatchDirClient, recursive bool, deliver func(*pb.FileEvent) bool) error {
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, event := range response.GetEvents() {
			if name := string(event.GetName()); !validEventName(name, recursive) {
				return fmt.Errorf("the guest reported %.80q, which is not a name in the directory: %w", name, fs.ErrInvalid)
			}
			known := event.GetOp() >= pb.FileOp_FILE_OP_CREATED && event.GetOp() <= pb.FileOp_FILE_OP_CHANGED
			if known && !deliver(event) {
				return nil
			}
		}
	}
}

// validEventName reports whether name is the watched directory, or a clean path inside it that the watch covers.
func validEventName(name string, recursive bool) bool {
	if name == "." {
		return true
	}
	for element := range strings.SplitSeq(name, "/") {
		if !validName(element) {
			return false
		}
	}
	return len(name) <= protocol.MaxPath && (recursive || !strings.Contains(name, "/"))
}
