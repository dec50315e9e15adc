//go:build linux

package files

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// stepsAtOnce is how many steps a helper is given in one piece. A batch that is canceled stops after the current piece.
const stepsAtOnce = 64

// These are the kinds of steps that each RPC takes.
var (
	readKinds = map[pb.BatchKind]int64{
		pb.BatchKind_BATCH_KIND_READ:      wire.BatchRead,
		pb.BatchKind_BATCH_KIND_READ_LINK: wire.BatchReadLink,
		pb.BatchKind_BATCH_KIND_LIST:      wire.BatchList,
	}
	writeKinds = map[pb.BatchKind]int64{
		pb.BatchKind_BATCH_KIND_WRITE:   wire.BatchWrite,
		pb.BatchKind_BATCH_KIND_SYMLINK: wire.BatchSymlink,
		pb.BatchKind_BATCH_KIND_MKDIR:   wire.BatchMkdir,
		pb.BatchKind_BATCH_KIND_CHMOD:   wire.BatchChmod,
	}
)

// ReadBatch implements FileService.
func (s *Server) ReadBatch(ctx context.Context, r *pb.ReadBatchRequest) (*pb.ReadBatchResponse, error) {
	steps, err := checkSteps(r.GetSteps(), readKinds)
	if err != nil {
		return nil, err
	}
	response := new(pb.ReadBatchResponse)
	return response, s.run(ctx, &pb.FileRef{User: r.GetUser(), Privileged: r.GetPrivileged()}, wire.FileRead, func(helper io.ReadWriter) error {
		response.Results, err = takeSteps(ctx, helper, steps)
		return err
	})
}

// WriteBatch implements FileService.
func (s *Server) WriteBatch(stream pb.FileService_WriteBatchServer) error {
	ctx := stream.Context()
	if err := s.writes.acquire(ctx); err != nil {
		return err
	}
	defer s.writes.release()
	r, err := stream.Recv()
	if err != nil {
		return err
	}
	steps, err := checkSteps(r.GetSteps(), writeKinds)
	if err != nil {
		return err
	}
	response := new(pb.WriteBatchResponse)
	err = s.withHelper(ctx, &pb.FileRef{User: r.GetUser(), Privileged: r.GetPrivileged()}, wire.FileWrite, func(helper io.ReadWriter) error {
		response.Results, err = takeSteps(ctx, helper, steps)
		return err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(response)
}

// checkSteps converts steps for a helper. It fails unless they are all of the given kinds, and within the limits.
func checkSteps(steps []*pb.BatchStep, kinds map[pb.BatchKind]int64) ([]wire.BatchStep, error) {
	if len(steps) > protocol.MaxBatchSteps {
		return nil, errkind.Invalid.Errorf("the batch has %d steps, and the limit is %d", len(steps), protocol.MaxBatchSteps)
	}
	checked := make([]wire.BatchStep, len(steps))
	for i, step := range steps {
		kind, known := kinds[step.GetKind()]
		switch {
		case !known:
			return nil, errkind.Invalid.Errorf("step %d of the batch has the kind %v, which this RPC does not take", i, step.GetKind())
		case len(step.GetPath()) > protocol.MaxPath || len(step.GetData()) > wire.MaxRead || step.GetSize() < 0 || step.GetSize() > wire.MaxRead:
			return nil, errkind.Invalid.Errorf("step %d of the batch is too large: a path can have %d bytes, and a file %d", i, protocol.MaxPath, wire.MaxRead)
		}
		checked[i] = wire.BatchStep{
			Kind: kind, Mode: int64(step.GetMode() & 0o7777), Size: int64(step.GetSize()), Path: step.GetPath(), Data: step.GetData(),
			Seconds: step.GetModified().GetSeconds(), Nanos: int64(step.GetModified().GetNanos()),
		}
	}
	return checked, nil
}

// takeSteps has a helper take steps, until they are all taken or the results have reached their limit.
func takeSteps(ctx context.Context, helper io.ReadWriter, steps []wire.BatchStep) ([]*pb.BatchResult, error) {
	if err := (&wire.FileRequest{Op: wire.FileBatch}).Send(helper); err != nil {
		return nil, err
	}
	buffer := bulk.Pool.Get(wire.MaxWrite)
	defer bulk.Pool.Put(buffer)
	results := make([]*pb.BatchResult, 0, len(steps))
	for size := 0; len(steps) > 0 && size < protocol.MaxBulk && ctx.Err() == nil; {
		piece, count := nextPiece((*buffer)[:0], steps)
		if err := wire.WriteData(helper, piece); err != nil {
			return nil, err
		}
		answer, err := wire.ReadData(helper, *buffer)
		if err != nil {
			return nil, err
		}
		if results, err = appendResults(results, steps[:count], bytes.Clone(answer)); err != nil {
			return nil, err
		}
		steps, size = steps[count:], size+len(answer)
	}
	if err := wire.WriteOK(helper); err != nil {
		return nil, err
	}
	_, err := wire.ReadReply(helper, 0)
	return results, cmp.Or(err, ctx.Err())
}

// nextPiece encodes the first few steps, and says how many. They move at most twice wire.MaxRead.
func nextPiece(piece []byte, steps []wire.BatchStep) (_ []byte, count int) {
	for toRead := 0; count < min(len(steps), stepsAtOnce) && len(piece)+toRead < wire.MaxRead; count++ {
		piece = steps[count].Append(piece)
		toRead += int(steps[count].Size)
	}
	return piece, count
}

// appendResults converts a helper's answer to some steps. The results point into answer.
func appendResults(results []*pb.BatchResult, steps []wire.BatchStep, answer []byte) ([]*pb.BatchResult, error) {
	converted := make([]pb.BatchResult, len(steps))
	for i, step := range steps {
		result, rest, err := wire.CutBatchResult(answer)
		if err != nil {
			return nil, err
		}
		answer = rest
		c := &converted[i]
		c.Done, c.ExistingMode = result.Done, uint32(result.ExistingMode)
		if step.Kind != wire.BatchList {
			c.Data = result.Data
		} else if c.Entries, err = parseListing(result.Data); err != nil {
			return nil, err
		}
		results = append(results, c)
	}
	return results, nil
}

func parseListing(data []byte) ([]*pb.FileEntry, error) {
	fields, err := wire.Unpack(string(data))
	entries := make([]*pb.FileEntry, len(fields))
	for i := 0; i < len(fields) && err == nil; i++ {
		entries[i], err = parseEntry(fields[i : i+1])
	}
	return entries, err
}
