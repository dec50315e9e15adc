package host

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// ExportOptions say what an export leaves out.
type ExportOptions struct {
	// WithoutImages only names the session's image and tool disks by digest, for a host that has them.
	WithoutImages bool
}

// Export writes the session's spec, disk and images as one stream for [Host.Import]. That has checksums,
// and takes no room for zeros. It has no secret's value, no logs or usage, and no deleted file's contents.
//
// The session must be asleep, or else the error is [ErrLocked]. It can be used meanwhile, and the export
// still shows it as it was at the start. If the daemon restarts, the export carries on, unless the session
// has changed since: then the error is [ErrInterrupted].
func (s *Session) Export(ctx context.Context, w io.Writer, options ExportOptions) error {
	request := &pb.ExportRequest{Name: s.name, WithoutImages: options.WithoutImages}
	output := &resumedWriter{w: w, written: sha256.New()}
	for r := new(retry.Backoff); ; {
		before := output.size
		err := s.receiveExport(ctx, request, output)
		if output.size > before {
			r.Reset()
		}
		if !retry.LostConnection(err) || output.err != nil {
			return fail("export", s.name, retry.ContextError(ctx, err))
		}
		if err := r.Wait(ctx, err); err != nil {
			return fail("export", s.name, err)
		}
	}
}

func (s *Session) receiveExport(ctx context.Context, request *pb.ExportRequest, output *resumedWriter) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	output.restart()
	stream, err := pb.NewMoveServiceClient(s.host.conn).Export(ctx, request)
	for err == nil {
		var response *pb.ExportResponse
		if response, err = stream.Recv(); errors.Is(err, io.EOF) {
			return output.finish()
		} else if err == nil {
			err = output.write(response.GetData())
		}
	}
	return err
}

// A resumedWriter takes a stream that may start again from its beginning, and writes each byte once.
type resumedWriter struct {
	w       io.Writer
	size    int64     // how much has been written
	written hash.Hash // of that
	skip    int64     // how much of that is yet to come again
	skipped hash.Hash // of what has come again
	err     error     // w's own failure
}

var errExportChanged = errkind.Interrupted.Errorf("the daemon was restarted, and the session has changed since; export it again")

func (r *resumedWriter) restart() { r.skip, r.skipped = r.size, sha256.New() }

func (r *resumedWriter) write(data []byte) error {
	if repeated := min(r.skip, int64(len(data))); repeated > 0 {
		r.skipped.Write(data[:repeated])
		r.skip, data = r.skip-repeated, data[repeated:]
		if r.skip == 0 && !bytes.Equal(r.skipped.Sum(nil), r.written.Sum(nil)) {
			return errExportChanged
		}
	}
	n, err := r.w.Write(data)
	r.written.Write(data[:n])
	r.size, r.err = r.size+int64(n), err
	return err
}

func (r *resumedWriter) finish() error {
	if r.skip > 0 {
		return errExportChanged
	}
	return nil
}
