package transfer

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var errInputLost = errkind.Interrupted.Errorf(
	"the connection to the host was lost, and the input can't be read a second time; no session was made, so import it again")

// Import makes a session of the export that r reads. It can start again only if r is an [io.Seeker].
func Import(ctx context.Context, conn grpc.ClientConnInterface, name string, r io.Reader) error {
	first := &pb.ImportRequest{Name: name, RequestId: rand.Text()}
	next := func(data []byte) *pb.ImportRequest { return &pb.ImportRequest{Data: data} }
	input := &rewindingReader{r: r}
	var backoff retry.Backoff
	for {
		// An attempt without the data is still worth making: it succeeds if an earlier attempt made the session.
		var data io.Reader = input
		rewound := input.rewind()
		if !rewound {
			data = new(bytes.Reader)
		}
		began := time.Now()
		_, err := upload(ctx, pb.NewMoveServiceClient(conn).Import, first, next, data)
		switch {
		case retry.LostConnection(err) && input.err == nil:
			backoff.ResetIfLongLived(began)
			if err := backoff.Wait(ctx, err); err != nil {
				return err
			}
		case !rewound && errkind.Invalid.Matches(err): // the host has refused an empty export
			return errInputLost
		default:
			return retry.ContextError(ctx, err)
		}
	}
}

// upload makes one attempt. It sends the first message, and then a message for each part of what r reads.
func upload[Request, Response any](
	ctx context.Context, open func(context.Context, ...grpc.CallOption) (grpc.ClientStreamingClient[Request, Response], error),
	first *Request, next func(data []byte) *Request, r io.Reader,
) (*Response, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return nil, err
	}
	buffer := make([]byte, protocol.MaxChunk)
	sendErr := stream.Send(first) // if a Send fails, CloseAndRecv says why
	for ended := false; sendErr == nil && !ended; {
		n, err := r.Read(buffer)
		ended = errors.Is(err, io.EOF)
		if err != nil && !ended {
			return nil, err
		}
		sendErr = stream.Send(next(bytes.Clone(buffer[:n])))
	}
	return stream.CloseAndRecv()
}

// A rewindingReader can go back to where it started, if its source can seek.
type rewindingReader struct {
	r    io.Reader
	read int64
	err  error // the source's own failure
}

func (r *rewindingReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	r.read += int64(n)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// rewind reports whether the reader is now at its start.
func (r *rewindingReader) rewind() bool {
	if seeker, ok := r.r.(io.Seeker); ok && r.read > 0 {
		if _, err := seeker.Seek(-r.read, io.SeekCurrent); err == nil {
			r.read = 0
		}
	}
	return r.read == 0
}
