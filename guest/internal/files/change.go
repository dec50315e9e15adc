//go:build linux

package files

import (
	"context"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var changes = map[pb.ChangeKind]struct {
	op          string
	repeatErrno unix.Errno // the error that it gives if it has already been done
}{
	pb.ChangeKind_CHANGE_KIND_MKDIR:           {wire.FileMkdir, unix.EEXIST},
	pb.ChangeKind_CHANGE_KIND_MKDIR_ALL:       {wire.FileMkdirAll, 0},
	pb.ChangeKind_CHANGE_KIND_SYMLINK:         {wire.FileSymlink, unix.EEXIST},
	pb.ChangeKind_CHANGE_KIND_REPLACE_SYMLINK: {wire.FileReplaceSymlink, 0},
	pb.ChangeKind_CHANGE_KIND_RENAME:          {wire.FileRename, unix.ENOENT},
	pb.ChangeKind_CHANGE_KIND_REMOVE:          {wire.FileRemove, unix.ENOENT},
	pb.ChangeKind_CHANGE_KIND_REMOVE_ALL:      {wire.FileRemoveAll, 0},
	pb.ChangeKind_CHANGE_KIND_CHMOD:           {wire.FileChmod, 0},
	pb.ChangeKind_CHANGE_KIND_SYNC:            {wire.FileSync, 0},
	pb.ChangeKind_CHANGE_KIND_SET_XATTR:       {wire.FileSetXattr, 0},
	pb.ChangeKind_CHANGE_KIND_REMOVE_XATTR:    {wire.FileRemoveXattr, unix.ENODATA},
}

// Change implements FileService. A request that repeats a token gets the outcome of the earlier attempt, so
// a retry does not make the change twice.
func (s *Server) Change(ctx context.Context, r *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	change, known := changes[r.GetKind()]
	switch {
	case !known || len(r.GetToken()) != len(token{}):
		return nil, errkind.Invalid.Errorf("a change needs a kind that this guest knows, and a token of 16 bytes")
	case len(r.GetOther()) > protocol.MaxPath:
		return nil, errnoError(unix.ENAMETOOLONG)
	case len(r.GetXattr().GetName()) > protocol.MaxXattrName:
		return nil, errnoError(unix.ERANGE)
	case len(r.GetXattr().GetValue()) > protocol.MaxXattrValue:
		return nil, errnoError(unix.E2BIG)
	}
	current, earlier := s.changes.add(token(r.GetToken()))
	defer close(current.done)
	if earlier != nil {
		<-earlier.done // the earlier attempt ends soon after its connection breaks
		if !errkind.Interrupted.Matches(earlier.err) {
			current.response, current.err = earlier.response, earlier.err
			return current.response, current.err
		}
	}
	request := newMutation(change.op, r)
	request.Other = string(r.GetOther())
	request.Attr, request.Value = string(r.GetXattr().GetName()), string(r.GetXattr().GetValue())
	request.Flags |= flag(wire.NoUmask, r.GetNoUmask())
	current.err = s.run(ctx, r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		_, err := roundTrip(helper, request, 0)
		return err
	})
	if r.GetRepeat() && change.repeatErrno != 0 && errkind.Errno(current.err) == int32(change.repeatErrno) {
		// The earlier attempt's outcome is unknown, and this is the error that its success would cause.
		current.response.Uncertain = true
		current.err = nil
	}
	return current.response, current.err
}

type token [16]byte

// An attempt is one Change RPC.
type attempt struct {
	token    token
	done     chan struct{}
	response *pb.ChangeResponse
	err      error
}

// history remembers the latest attempts, for a host that lost its connection before it got the response.
type history struct {
	mu     sync.Mutex
	ring   [1024]*attempt
	next   int
	latest map[token]*attempt
}

// add records a new attempt. It also returns the previous attempt with the same token, or nil.
func (h *history) add(t token) (current, earlier *attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.latest == nil {
		h.latest = map[token]*attempt{}
	}
	current = &attempt{token: t, done: make(chan struct{}), response: new(pb.ChangeResponse)}
	earlier = h.latest[t]
	if oldest := h.ring[h.next]; oldest != nil && h.latest[oldest.token] == oldest {
		delete(h.latest, oldest.token)
	}
	h.latest[t] = current
	h.ring[h.next] = current
	h.next = (h.next + 1) % len(h.ring)
	return current, earlier
}
