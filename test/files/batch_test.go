//go:build linux

package files

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The tree has more files than one batch takes, more bytes too, and a directory whose listing is too long for a batch.
func TestCopyOfManyBatches(t *testing.T) {
	const describe = `{ find . -mindepth 1 -type l -printf '%p %l\n' -o -printf '%p %y %m %T@\n'; find . -type f -exec cksum {} +; } | LC_ALL=C sort | cksum`
	setUmask(t, 0)
	s := rig.SharedSession(t)
	ctx, here, there := rig.Context(t), t.TempDir(), rig.GuestDirWith(t, s, "")
	want := rig.RunOnHost(t, here, `mkdir -p tree/wide tree/a/b; cd tree; seq -f wide/%0250g 900 | xargs touch
		for size in 1 4095 4096 200000 262143 262144 262145; do seq 99999 | head -c $size | tee a/$size >a/b/$size; ln -s $size a/to-$size; done
		truncate -s 100000 a/holes; chmod 600 a/1; chmod 777 a/4095; `+describe)
	for range 2 { // the second time, every file is replaced
		rig.Must(t, s.Upload(ctx, here+"/tree", there, host.CopyOptions{}))
		rig.WantOutput(t, s, "cd "+there+"/tree; "+describe+"; stat -c %b a/holes", want+"0\n")
	}
	rig.Must(t, s.Download(ctx, there+"/tree", here+"/back", host.CopyOptions{}))
	rig.WantHostOutput(t, here+"/back", describe, want)
}

func TestCopyDoesWhatABatchPassesOver(t *testing.T) {
	s, ctx, here := rig.SharedSession(t), rig.Context(t), t.TempDir()
	there := rig.GuestDirWith(t, s, `mkdir up down; ln -s /dev/null up/device; ln -s real up/link; : >up/locked; chmod 444 up/locked; chown -R 1234 up
		echo short | tee down/grows down/secret down/stays >/dev/null; chmod 600 down/secret`)
	rig.RunOnHost(t, here, "mkdir tree; cd tree; echo new | tee device link locked other >/dev/null")
	wantPath := func(err error, path string) {
		t.Helper()
		if failure, _ := errors.AsType[*fs.PathError](err); !errors.Is(err, fs.ErrPermission) || failure.Path != path {
			t.Errorf("got %v, want a refusal of %s", err, path)
		}
	}
	wantPath(s.As("1234").Upload(ctx, here+"/tree/.", there+"/up", host.CopyOptions{}), there+"/up/locked")
	rig.WantOutput(t, s, "cd "+there+"/up; cat real locked; readlink device link; stat -c %u real", "new\n/dev/null\nreal\n1234\n")

	wantPath(s.As("1234").Download(ctx, there+"/down", here+"/refused", host.CopyOptions{}), there+"/down/secret")
	rig.Must(t, s.Download(ctx, there+"/down", here, afterFiles(0, func() { rig.WantOutput(t, s, "echo longer >>"+there+"/down/grows", "") })))
	rig.WantHostOutput(t, here, "cat down/grows down/stays", "short\nlonger\nshort\n")
}

func TestWatchSeesAnUpload(t *testing.T) {
	defer rig.HoldCuts()() // a cut ends a watch
	s, ctx, here := rig.SharedSession(t), rig.Context(t), t.TempDir()
	there := rig.GuestDirWith(t, s, ": >old")
	rig.Must(t, errors.Join(os.WriteFile(here+"/new", []byte("text"), 0o644), os.WriteFile(here+"/old", []byte("text"), 0o644)))
	w := startWatch(ctx, t, s, there, false)
	rig.Must(t, s.Upload(ctx, here+"/.", there, host.CopyOptions{}))
	w.want("created new", "written new", "written old")
}

// A copy would succeed, slowly, even if the guest passed over every step. So this test sends the steps itself.
func TestBatchSteps(t *testing.T) {
	s := rig.SharedSession(t)
	dir := rig.GuestDirWith(t, s, "")
	files := pb.NewFileServiceClient(rig.DialGRPC(t, rig.SharedSocket(t)))
	ctx := metadata.AppendToOutgoingContext(rig.Context(t), protocol.SessionHeader, s.Name())
	step := func(kind pb.BatchKind, name, data string) *pb.BatchStep {
		return &pb.BatchStep{Kind: kind, Path: []byte(dir + name), Mode: 0o750, Data: []byte(data), Size: 4}
	}
	write := func(steps ...*pb.BatchStep) ([]*pb.BatchResult, error) {
		stream, err := files.WriteBatch(ctx)
		rig.Must(t, err)
		_ = stream.Send(&pb.WriteBatchRequest{Steps: steps}) // CloseAndRecv reports the error
		response, err := stream.CloseAndRecv()
		return response.GetResults(), err
	}
	read := func(steps ...*pb.BatchStep) ([]*pb.BatchResult, error) {
		response, err := files.ReadBatch(ctx, &pb.ReadBatchRequest{Steps: steps})
		return response.GetResults(), err
	}
	wantDone := func(results []*pb.BatchResult, want ...bool) {
		t.Helper()
		if !slices.EqualFunc(results, want, func(r *pb.BatchResult, done bool) bool { return r.GetDone() == done }) {
			t.Fatalf("got %v, want these to be done: %v", results, want)
		}
	}

	mkdir, writeFile := step(pb.BatchKind_BATCH_KIND_MKDIR, "/d", ""), step(pb.BatchKind_BATCH_KIND_WRITE, "/d/f", "text")
	results, err := write(writeFile, mkdir, mkdir, writeFile, step(pb.BatchKind_BATCH_KIND_SYMLINK, "/d/l", "f"), step(pb.BatchKind_BATCH_KIND_CHMOD, "/d", ""))
	rig.Must(t, err)
	wantDone(results, false, true, true, true, true, true)
	if first, second := results[1].GetExistingMode(), results[2].GetExistingMode(); first != 0 || second != 0o40750 {
		t.Errorf("the directory's modes were %o and %o", first, second)
	}
	readFile := step(pb.BatchKind_BATCH_KIND_READ, "/d/f", "")
	results, err = read(readFile, step(pb.BatchKind_BATCH_KIND_READ_LINK, "/d/l", ""), step(pb.BatchKind_BATCH_KIND_LIST, "/d", ""), step(pb.BatchKind_BATCH_KIND_READ, "/d", ""))
	rig.Must(t, err)
	wantDone(results, true, true, true, false)
	if string(results[0].GetData()) != "text" || string(results[1].GetData()) != "f" || len(results[2].GetEntries()) != 2 {
		t.Errorf("read %v", results)
	}

	for name, err := range map[string]error{
		"a write among reads, which would not be logged": rig.ErrOf(read(writeFile)),
		"too many reads":  rig.ErrOf(read(slices.Repeat([]*pb.BatchStep{readFile}, protocol.MaxBatchSteps+1)...)),
		"too many writes": rig.ErrOf(write(slices.Repeat([]*pb.BatchStep{mkdir}, protocol.MaxBatchSteps+1)...)),
		"a negative size": rig.ErrOf(read(&pb.BatchStep{Kind: pb.BatchKind_BATCH_KIND_READ, Size: -2})),
		"a large size":    rig.ErrOf(read(&pb.BatchStep{Kind: pb.BatchKind_BATCH_KIND_READ, Size: protocol.MaxChunk + 1})),
	} {
		if !errkind.Invalid.Matches(err) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
