//go:build linux

package simulation

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The fake guest has no FileService, so a batch that reaches it fails as unimplemented.
func TestTheHostRefusesABadBatchAndLogsItOnce(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		w.create("box", host.Spec{})
		key := w.newKey(host.Key{Project: "default", Session: "box"})
		ctx, files := toSession(showing(t.Context(), key), "box"), pb.NewFileServiceClient(w.rawConnBy(w.dialNetwork))
		mkdir := &pb.BatchStep{Kind: pb.BatchKind_BATCH_KIND_MKDIR, Path: []byte("/d")}
		full := slices.Repeat([]*pb.BatchStep{mkdir}, protocol.MaxBatchSteps)
		tooMany := slices.Concat(full, full)
		lines := func() int { return strings.Count(w.logText(), "msg=change rpc=WriteBatch") }
		for name, c := range map[string]struct {
			steps     []*pb.BatchStep
			forwarded bool
			lines     int
		}{
			"valid steps": {full, true, len(full)},
			"too many":    {tooMany, false, 1},
			"empty steps": {slices.Repeat([]*pb.BatchStep{{}}, len(full)), false, 1},
			"a read":      {[]*pb.BatchStep{mkdir, {Kind: pb.BatchKind_BATCH_KIND_READ, Path: []byte("/f")}}, false, 1},
			"no path":     {[]*pb.BatchStep{mkdir, {Kind: pb.BatchKind_BATCH_KIND_MKDIR}}, false, 1},
			"a long path": {[]*pb.BatchStep{mkdir, {Kind: pb.BatchKind_BATCH_KIND_MKDIR, Path: make([]byte, protocol.MaxPath+1)}}, false, 1},
		} {
			before := lines()
			stream, err := files.WriteBatch(ctx)
			must(t, err)
			_ = stream.Send(&pb.WriteBatchRequest{Steps: c.steps}) // CloseAndRecv reports the error
			_, err = stream.CloseAndRecv()
			if got := lines() - before; got != c.lines || (status.Code(err) == codes.Unimplemented) != c.forwarded {
				t.Errorf("%s: got %v and %d lines, want %d", name, err, got, c.lines)
			}
		}

		if _, err := files.ReadBatch(ctx, &pb.ReadBatchRequest{Steps: full}); status.Code(err) != codes.Unimplemented {
			t.Errorf("a full batch of reads gave %v", err)
		}
		wantError(t, errorOf(files.ReadBatch(ctx, &pb.ReadBatchRequest{Steps: tooMany})), nil, "up to 512 steps")
	})
}
