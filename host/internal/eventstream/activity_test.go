package eventstream

import (
	"context"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A fakeHost answers each FollowActivity with its next stream. When it has none left, the session is gone.
type fakeHost struct {
	pb.SessionServiceClient
	streams [][]string
}

func (*fakeHost) GetSession(context.Context, *pb.GetSessionRequest, ...grpc.CallOption) (*pb.GetSessionResponse, error) {
	return &pb.GetSessionResponse{Session: &pb.Session{Id: "id-1"}}, nil
}

func (h *fakeHost) FollowActivity(ctx context.Context, _ *pb.FollowActivityRequest, _ ...grpc.CallOption) (pb.SessionService_FollowActivityClient, error) {
	if header, _ := metadata.FromOutgoingContext(ctx); !slices.Equal(header.Get(protocol.SessionIDHeader), []string{"id-1"}) {
		return nil, errkind.Invalid.Errorf("the stream is not bound to the session's ID")
	}
	if len(h.streams) == 0 {
		return nil, errkind.NotFound.Errorf("the session is gone")
	}
	stream := &fakeStream{responses: h.streams[0]}
	h.streams = h.streams[1:]
	return stream, nil
}

// A fakeStream gives its responses, and then loses its connection.
type fakeStream struct {
	grpc.ClientStream
	responses []string
}

func (s *fakeStream) Recv() (*pb.FollowActivityResponse, error) {
	if len(s.responses) == 0 {
		return nil, status.Error(codes.Unavailable, "lost")
	}
	response := &pb.FollowActivityResponse{Lines: []byte(s.responses[0])}
	s.responses = s.responses[1:]
	return response, nil
}

func TestFollowActivityResumes(t *testing.T) {
	long := strings.Repeat("2 same\n", maxTail)
	for name, c := range map[string]struct {
		streams [][]string
		want    string
		ending  errkind.Kind
	}{
		"with lines that came meanwhile": {[][]string{{"1 a\n", "2 b\n"}, {}, {"1 a\n2 b\n3 c\n", "4 d\n"}}, "1 a\n2 b\n3 c\n4 d\n", errkind.NotFound},
		"with nothing new":               {[][]string{{"1 a\n"}, {"1 a\n"}, {"1 a\n", "2 b\n"}}, "1 a\n2 b\n", errkind.NotFound},
		"from an empty log":              {[][]string{{""}, {"1 a\n"}}, "1 a\n", errkind.NotFound},
		"with a line that repeats":       {[][]string{{"1 a\n2 b\n"}, {"1 a\n2 b\n2 b\n"}}, "1 a\n2 b\n2 b\n", errkind.NotFound},
		"after a rotation":               {[][]string{{"1 a\n", long}, {long + "3 c\n"}}, "1 a\n" + long + "3 c\n", errkind.NotFound},
		"unless lines are gone":          {[][]string{{"1 a\n"}, {"3 c\n"}}, "1 a\n", errkind.Exhausted},
	} {
		t.Run(name, func(t *testing.T) {
			var got strings.Builder
			err := FollowActivity(t.Context(), &fakeHost{streams: c.streams}, "box", func(line string) bool {
				got.WriteString(line + "\n")
				return true
			})
			if got.String() != c.want || !c.ending.Matches(err) {
				t.Errorf("got %.100q and %v, want %.100q and %v", &got, err, c.want, c.ending)
			}
		})
	}
}
