package eventstream

import (
	"bytes"
	"context"

	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxTail is how much of an activity log a follower remembers, to find its place in the next stream.
// Each line starts with its time, so this much text appears only once in a log.
const maxTail = 16 << 10

var errPlaceLost = errkind.Exhausted.Errorf("the connection to the host was lost, and the log no longer has the last lines that were read; follow it again")

// FollowActivity calls yield with each line of a session's activity log, without its line break, until yield returns false.
// It reconnects whenever the connection is lost.
func FollowActivity(ctx context.Context, client pb.SessionServiceClient, name string, yield func(line string) bool) error {
	found, err := retry.Do(ctx, client.GetSession, &pb.GetSessionRequest{Name: name})
	if err != nil {
		return err
	}
	// With the ID, a new stream can't follow a later session that has the same name.
	ctx, cancel := context.WithCancel(route.WithSessionID(ctx, found.GetSession().GetId()))
	defer cancel()
	var (
		backoff retry.Backoff
		tail    []byte // the end of what has been yielded
	)
	for {
		stream, err := client.FollowActivity(ctx, &pb.FollowActivityRequest{Name: name})
		for first := true; err == nil; first = false {
			var response *pb.FollowActivityResponse
			if response, err = stream.Recv(); err != nil {
				break
			}
			backoff.Reset()
			lines := response.GetLines()
			if first && len(tail) > 0 { // a stream's first response is the whole log
				at := bytes.LastIndex(lines, tail)
				if at < 0 {
					return errPlaceLost
				}
				lines = lines[at+len(tail):]
			}
			for line := range bytes.Lines(lines) {
				if !yield(string(bytes.TrimSuffix(line, []byte("\n")))) {
					return nil
				}
			}
			tail = append(tail, lines...)
			tail = tail[max(0, len(tail)-maxTail):]
		}
		if err := backoff.Wait(ctx, err); err != nil {
			return err
		}
	}
}
