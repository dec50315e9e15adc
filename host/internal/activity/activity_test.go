//go:build linux

package activity

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestAGuestCannotFakeLinesOrFloodTheLog(t *testing.T) {
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	if got, want := format([][]byte{[]byte("a\nb\x1b")}, now), `2030-01-02T03:04:05.000Z a\nb\x1b`+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	flood := append(slices.Repeat([][]byte{make([]byte, 4096)}, 1000), []byte("newest"))
	got := format(flood, now)
	if first, _, _ := strings.Cut(got, "\n"); len(got) > maxBatch+100 || !strings.Contains(first, "dropped") || !strings.HasSuffix(got, " newest\n") {
		t.Errorf("a flood gave %d bytes, starting with %.100q", len(got), first)
	}
}

func TestAGuestsFailuresAreBounded(t *testing.T) {
	huge := strings.Repeat("\x1b", 1<<20)
	failure := &pb.Failure{Service: huge, Reason: huge, LastWords: huge, Time: &timestamppb.Timestamp{Seconds: 1 << 62}}
	failures := failuresOf(&pb.WatchReportsResponse{Failures: slices.Repeat([]*pb.Failure{failure}, 100)})
	text := failures[0].Service + failures[0].Reason + failures[0].LastWords
	if _, err := failures[0].Time.MarshalJSON(); len(failures) != protocol.MaxFailures || len(text) > 8<<10 || strings.Contains(text, "\x1b") || err != nil {
		t.Errorf("got %d failures, with %d bytes of text in each, and %v", len(failures), len(text), err)
	}
}
