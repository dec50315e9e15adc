package host

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Import makes a session, which is asleep, of what [Session.Export] wrote. If that proves damaged or cut short,
// the error is [ErrDamaged] and nothing is left of it. Its spec is taken as the operator's own, egress and all.
//
// If the daemon restarts before it has made the session, the import starts again. That takes an r that can seek;
// with any other, the error is [ErrInterrupted] and nothing is left.
func (h *Host) Import(ctx context.Context, name string, r io.Reader) (*Session, error) {
	if err := protocol.CheckName("session", name); err != nil {
		return nil, fail("import", name, err)
	}
	first, input := &pb.ImportRequest{Name: name, RequestId: rand.Text()}, &rewindingReader{r: r}
	for pace := new(retry.Backoff); ; {
		rewound := input.rewind()
		err := h.sendImport(ctx, first, input, rewound)
		switch {
		case err == nil:
			return &Session{host: h, name: name}, nil
		case retry.LostConnection(err) && input.err == nil:
			err = pace.Wait(ctx, err)
		case !rewound && errkind.Invalid.Matches(err): // as an empty export is
			err = errImportLost
		}
		if err != nil {
			return nil, fail("import", name, retry.ContextError(ctx, err))
		}
	}
}

var errImportLost = errkind.Interrupted.Errorf(
	"the daemon was restarted, and the input can't be read a second time; no session was made, so import it again")

// sendImport makes one attempt. Without the data, that succeeds only if an earlier one has.
func (h *Host) sendImport(ctx context.Context, first *pb.ImportRequest, r io.Reader, withData bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewMoveServiceClient(h.conn).Import(ctx)
	if err != nil {
		return err
	}
	buffer := make([]byte, protocol.MaxChunk)
	for request := first; stream.Send(request) == nil && err == nil && withData; { // if not, the answer says why
		var n int
		if n, err = r.Read(buffer); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		request = &pb.ImportRequest{Data: bytes.Clone(buffer[:n])}
	}
	_, err = stream.CloseAndRecv()
	return err
}

// A rewindingReader can go back to where it started, if its source can seek.
type rewindingReader struct {
	r    io.Reader
	read int64
	err  error // the source's own failure
}

func (r *rewindingReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if r.read += int64(n); !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// rewind reports whether the reader is at its start now.
func (r *rewindingReader) rewind() bool {
	if seeker, ok := r.r.(io.Seeker); ok && r.read > 0 {
		if _, err := seeker.Seek(-r.read, io.SeekCurrent); err == nil {
			r.read = 0
		}
	}
	return r.read == 0
}
