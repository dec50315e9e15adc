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
	op    string
	twice unix.Errno // what it fails with if it has been done already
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
}

// Change implements FileService.
func (s *Server) Change(ctx context.Context, r *pb.ChangeRequest) (*pb.ChangeResponse, error) {
	change, known := changes[r.GetKind()]
	switch {
	case !known || len(r.GetToken()) != len(token{}):
		return nil, errkind.Invalid.Errorf("a change needs a kind that this guest knows, and a token of 16 bytes")
	case len(r.GetOther()) > protocol.MaxPath:
		return nil, refusal(unix.ENAMETOOLONG)
	}
	this, earlier := s.changes.add(token(r.GetToken()))
	defer close(this.done)
	if earlier != nil {
		<-earlier.done // which is soon after the guest has noticed that its connection is gone
		if !errkind.Interrupted.Matches(earlier.err) {
			this.response, this.err = earlier.response, earlier.err
			return this.response, this.err
		}
	}
	request := mutation(change.op, r)
	request.Other = string(r.GetOther())
	request.Flags |= flag(wire.NoUmask, r.GetNoUmask())
	this.err = s.run(ctx, r.GetFile(), request.Op, func(helper io.ReadWriter) error {
		_, err := ask(helper, request, 0)
		return err
	})
	if r.GetRepeat() && change.twice != 0 && errkind.Errno(this.err) == int32(change.twice) {
		this.response.Uncertain, this.err = true, nil
	}
	return this.response, this.err
}

type token [16]byte

// An attempt is one RPC for a change.
type attempt struct {
	token    token
	done     chan struct{}
	response *pb.ChangeResponse
	err      error
}

// history remembers the latest attempts, for a host that lost its connection before it had the answer.
type history struct {
	mu     sync.Mutex
	ring   [1024]*attempt
	next   int
	latest map[token]*attempt
}

// add begins an attempt, and returns it with the one before that had its token, if any.
func (h *history) add(t token) (this, earlier *attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.latest == nil {
		h.latest = map[token]*attempt{}
	}
	this, earlier = &attempt{token: t, done: make(chan struct{}), response: new(pb.ChangeResponse)}, h.latest[t]
	if oldest := h.ring[h.next]; oldest != nil && h.latest[oldest.token] == oldest {
		delete(h.latest, oldest.token)
	}
	h.latest[t], h.ring[h.next], h.next = this, this, (h.next+1)%len(h.ring)
	return this, earlier
}
