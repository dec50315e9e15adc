package guestfs

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestWatchEndsWithAnError(t *testing.T) {
	for name, c := range map[string]struct {
		last      string
		end, want error
	}{
		"a lost connection":        {"b", status.Error(codes.Unavailable, "lost"), hosterr.ErrInterrupted},
		"a stream that just ends":  {"b", io.EOF, hosterr.ErrInterrupted},
		"an overflow":              {"b", errkind.Exhausted.Errorf("overflow"), hosterr.ErrExhausted},
		"a name outside":           {"..", io.EOF, fs.ErrInvalid},
		"a name in a subdirectory": {"b/c", io.EOF, fs.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			const unknownOp = 99
			sent := &pb.WatchDirResponse{Events: []*pb.FileEvent{{Name: []byte("a"), Op: pb.FileOp_FILE_OP_CREATED}, {Name: []byte(c.last), Op: unknownOp}}}
			events, err := scripted(c.end, &pb.WatchDirResponse{}, sent).Watch(t.Context(), "/", false)
			if err != nil {
				t.Fatal(err)
			}
			var names []string
			for event, last := range events {
				names, err = append(names, string(event.GetName())), last
			}
			if !slices.Equal(names, []string{"a", ""}) || !errors.Is(err, c.want) {
				t.Errorf("got %q and %v, want one event and %v", names, err, c.want)
			}
		})
	}
}

func FuzzValidEventName(f *testing.F) {
	for _, name := range []string{"a/b", ".", "", "/a", "a/../..", "a//b", "a/", "a\x00"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		inside := path.Clean(name) == name && !path.IsAbs(name) && !strings.HasPrefix(name+"/", "../") && !strings.Contains(name, "\x00")
		if validEventName(name, true) && !inside {
			t.Errorf("%q is accepted", name)
		}
	})
}
