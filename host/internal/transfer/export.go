// Package transfer is the client of the host's bulk streams: exports, imports and image uploads.
// Each of them starts again if the connection is lost.
package transfer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Export writes a session's export to w. If the connection is lost, the export starts again, and skips what w already has.
func Export(ctx context.Context, conn grpc.ClientConnInterface, request *pb.ExportRequest, w io.Writer) error {
	output := &resumingWriter{w: w, written: sha256.New()}
	var backoff retry.Backoff
	for {
		before := output.size
		err := receiveExport(ctx, conn, request, output)
		if !retry.LostConnection(err) || output.err != nil {
			return retry.ContextError(ctx, err)
		}
		if output.size > before {
			backoff.Reset()
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
	}
}

func receiveExport(ctx context.Context, conn grpc.ClientConnInterface, request *pb.ExportRequest, output *resumingWriter) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewMoveServiceClient(conn).Export(ctx, request)
	if err != nil {
		return err
	}
	output.restart()
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return output.finish()
		} else if err != nil {
			return err
		}
		if err := output.write(response.GetData()); err != nil {
			return err
		}
	}
}

// A resumingWriter takes a stream that may start again from its beginning, and writes each byte once.
// It fails if the repeated part differs from what it wrote.
type resumingWriter struct {
	w       io.Writer
	size    int64     // how many bytes have been written
	written hash.Hash // the hash of those bytes
	skip    int64     // how many of them the current stream has yet to repeat
	skipped hash.Hash // the hash of what the current stream has repeated
	err     error     // w's own failure
}

var errExportChanged = errkind.Interrupted.Errorf("the connection to the host was lost, and the session has changed since, or has checkpoints to leave out; export it again")

func (r *resumingWriter) restart() { r.skip, r.skipped = r.size, sha256.New() }

func (r *resumingWriter) write(data []byte) error {
	if repeated := min(r.skip, int64(len(data))); repeated > 0 {
		r.skipped.Write(data[:repeated])
		r.skip -= repeated
		data = data[repeated:]
		if r.skip == 0 && !bytes.Equal(r.skipped.Sum(nil), r.written.Sum(nil)) {
			return errExportChanged
		}
	}
	n, err := r.w.Write(data)
	r.written.Write(data[:n])
	r.size += int64(n)
	r.err = err
	return err
}

func (r *resumingWriter) finish() error {
	if r.skip > 0 {
		return errExportChanged
	}
	return nil
}
