package guestfs

import (
	"context"
	"io/fs"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Step is one operation of a batch. BatchStep, in file.proto, says what its fields mean.
//
// A batch is only a shortcut. It is never retried, and it has no errors. The caller does each step that a batch has
// not done by itself, which survives a lost connection, works with an older guest or host, and says what is wrong.
type Step struct {
	Kind     pb.BatchKind
	Name     string
	Mode     fs.FileMode
	Modified time.Time
	Data     []byte
	Size     int64
}

// A Result is what a step has done.
type Result struct {
	Done     bool
	Data     []byte
	Entries  []fs.DirEntry // sorted by name
	Existing fs.FileMode   // of a directory that did not have to be made; otherwise zero
}

// ReadBatch takes steps that read, and returns a result for each.
func (l *Lease) ReadBatch(ctx context.Context, steps []Step) []Result {
	return l.batch(steps, func(converted []*pb.BatchStep) ([]*pb.BatchResult, error) {
		response, err := l.service().ReadBatch(ctx, &pb.ReadBatchRequest{User: []byte(l.User), Privileged: l.Privileged, Steps: converted})
		return response.GetResults(), err
	})
}

// WriteBatch takes steps that write, and returns a result for each. It does not wait for the disk.
// A step may have taken effect even if its result says that it is not done.
func (l *Lease) WriteBatch(ctx context.Context, steps []Step) []Result {
	return l.batch(steps, func(converted []*pb.BatchStep) ([]*pb.BatchResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := l.service().WriteBatch(ctx)
		if err != nil {
			return nil, err
		}
		_ = stream.Send(&pb.WriteBatchRequest{User: []byte(l.User), Privileged: l.Privileged, Steps: converted}) // CloseAndRecv reports the error
		response, err := stream.CloseAndRecv()
		return response.GetResults(), err
	})
}

func (l *Lease) batch(steps []Step, send func([]*pb.BatchStep) ([]*pb.BatchResult, error)) []Result {
	results := make([]Result, len(steps))
	if len(steps) == 0 || l.lacksBatches.Load() {
		return results
	}
	converted := make([]*pb.BatchStep, len(steps))
	for i, step := range steps {
		converted[i] = &pb.BatchStep{Kind: step.Kind, Path: wirePath(step.Name), Mode: linuxMode(step.Mode), Data: step.Data, Size: int32(step.Size)}
		if step.Kind == pb.BatchKind_BATCH_KIND_WRITE || step.Kind == pb.BatchKind_BATCH_KIND_CHMOD {
			converted[i].Modified = timestamppb.New(step.Modified)
		}
	}
	answers, err := send(converted)
	if status.Code(err) == codes.Unimplemented {
		l.lacksBatches.Store(true)
	}
	if err != nil {
		return results
	}
	for i, answer := range answers[:min(len(answers), len(steps))] {
		results[i] = checkResult(steps[i], answer)
	}
	return results
}

// checkResult converts a guest's result. One that no honest guest would send counts as not done.
func checkResult(step Step, answer *pb.BatchResult) Result {
	if !answer.GetDone() || step.Kind == pb.BatchKind_BATCH_KIND_READ_LINK && len(answer.GetData()) > protocol.MaxPath {
		return Result{}
	}
	result := Result{Done: true, Data: answer.GetData()}
	if mode := answer.GetExistingMode(); mode != 0 {
		result.Existing = FileMode(mode)
	}
	for _, entry := range answer.GetEntries() {
		if !validName(string(entry.GetName())) || len(result.Entries) == maxDirEntries {
			return Result{}
		}
		result.Entries = append(result.Entries, newDirEntry(step.Name, entry))
	}
	result.Entries = sortByName(result.Entries)
	return result
}
