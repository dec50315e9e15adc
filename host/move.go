package host

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// MoveToImage moves the session to the image that has a name now, which may be a rebuilt image of the name that the
// session has. The paths to keep stay exactly as they are, and every other file becomes the new image's. The session
// keeps its ID, spec, record of calls, usage, logs and secrets. Its processes end, and it is left asleep.
//
// MoveToImage first makes a snapshot of the session, and returns that snapshot's name, for [Session.Restore].
// If the session has that very image already, nothing changes and the name is empty. If the host or the VM is
// killed, the session has either moved in full or not at all. Once the move has begun, it finishes even if ctx ends.
//
// Give 1 to 256 absolute paths of files or directories. If one can't be kept, the error is [fs.ErrInvalid]. If the
// session's disk has no room for a second copy of them, the error is [ErrExhausted]. Neither changes the session.
func (s *Session) MoveToImage(ctx context.Context, image string, keep ...string) (snapshot string, _ error) {
	session, err := s.get(ctx)
	if err = cmp.Or(err, protocol.CheckName("image", image)); err != nil {
		return "", fail("move", s.name, err)
	}
	request := &pb.MoveSessionToImageRequest{Name: s.name, Image: image, RequestId: rand.Text()}
	for _, path := range keep {
		request.Keep = append(request.Keep, []byte(path))
	}
	response, err := retry.Do(route.WithSessionID(ctx, session.GetId()), s.host.sessions.MoveSessionToImage, request)
	return response.GetSnapshot(), fail("move", s.name, err)
}
