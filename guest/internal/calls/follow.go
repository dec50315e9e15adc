//go:build linux

package calls

import (
	"google.golang.org/grpc/mem"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Follow implements CallService. A follower is not a client, so it never slows down the process. If it
// falls behind, it reads from the call's log.
func (s *Server) Follow(request *pb.FollowRequest, stream pb.CallService_FollowServer) error {
	offset := request.GetOffset()
	if offset < 0 {
		return errkind.Invalid.Errorf("offset %d is negative", offset)
	}
	c, err := s.findOrFail(key{id: string(request.GetId())}, request.GetSerial())
	if err != nil {
		return err
	}
	c.update(func() { c.streams++ })
	defer c.update(func() { c.streams-- })
	first := true // the first response is sent at once, even if it holds only the serial
	for {
		c.mu.Lock()
		err := c.waitLocked(stream.Context(), func() bool { return first || offset < c.out.end || c.result != nil })
		first = false
		response := &pb.FollowResponse{Serial: c.serial.Load()}
		var data mem.Buffer
		switch {
		case err != nil:
		case offset < c.out.end:
			var output *pb.Output
			output, data, err = c.out.next(&offset)
			response.Response = &pb.FollowResponse_Output{Output: output}
		case c.result != nil:
			response.Response = &pb.FollowResponse_Result{Result: c.result}
		}
		c.mu.Unlock()
		if err != nil {
			return s.preferShutdownErr(err)
		}
		if err := sendWith(stream, response, data); err != nil || response.GetResult() != nil {
			return err
		}
	}
}
