package gitpatch

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/waxvm/waxvm/host/internal/diffstream"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The modes of Linux that the tests use.
const plain, executable, link, directory, fifo = 0o100644, 0o100755, 0o120777, 0o40755, 0o10644

// A node is a file's mode, and its contents or target. The zero node stands for no file.
type node struct {
	mode uint32
	data string
}

func (n node) regular() bool { return n.mode&0o170000 == 0o100000 }

func (n node) version(path string) *pb.FileVersion {
	v := &pb.FileVersion{Path: []byte(path), Mode: n.mode}
	switch {
	case n.mode == 0:
		return nil
	case n.mode == link:
		v.Target = []byte(n.data)
	case n.regular():
		v.Size = int64(len(n.data))
	}
	return v
}

// A tree has a node for each path.
type tree map[string]node

// A guest answers a diff with its responses, and then with its error.
type guest struct {
	pb.CheckpointServiceClient
	grpc.ClientStream
	responses []*pb.DiffResponse
	err       error
}

func newGuest() *guest {
	return &guest{err: io.EOF, responses: []*pb.DiffResponse{{Response: &pb.DiffResponse_Span{Span: &pb.DiffSpan{Dir: []byte("/")}}}}}
}

func (g *guest) Diff(context.Context, *pb.DiffRequest, ...grpc.CallOption) (pb.CheckpointService_DiffClient, error) {
	return g, nil
}

func (g *guest) Recv() (*pb.DiffResponse, error) {
	if len(g.responses) == 0 {
		return nil, g.err
	}
	response := g.responses[0]
	g.responses = g.responses[1:]
	return response, nil
}

func (g *guest) send(d *pb.Difference) *guest {
	g.responses = append(g.responses, &pb.DiffResponse{Response: &pb.DiffResponse_Differences{Differences: &pb.Differences{Differences: []*pb.Difference{d}}}})
	return g
}

// report adds a difference, and the contents that go with it.
func (g *guest) report(from string, before node, to string, after node) *guest {
	both := before.regular() && after.regular()
	d := &pb.Difference{Old: before.version(from), New: after.version(to), ContentsDiffer: both && before.data != after.data}
	d.ContentsFollow = d.ContentsDiffer || before.regular() != after.regular()
	g.send(d)
	for _, n := range []node{before, after} {
		if d.ContentsFollow && n.regular() {
			for chunk := range slices.Chunk([]byte(n.data), protocol.MaxChunk) {
				g.responses = append(g.responses, &pb.DiffResponse{Response: &pb.DiffResponse_Data{Data: chunk}})
			}
		}
	}
	return g
}

func (g *guest) add(path string, n node) *guest { return g.report("", node{}, path, n) }

// compare returns a guest that reports how two trees differ. renames gives the old path for a new path.
func compare(before, after tree, renames map[string]string) *guest {
	all := tree{}
	maps.Copy(all, before)
	for from := range maps.Values(renames) {
		delete(all, from)
	}
	maps.Copy(all, after)
	g := newGuest()
	for _, path := range slices.SortedFunc(maps.Keys(all), func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }) {
		if from, ok := renames[path]; ok {
			g.report(from, before[from], path, after[path])
		} else if before[path] != after[path] {
			g.report(path, before[path], path, after[path])
		}
	}
	return g
}

// patch returns what Write makes of the guest's answer.
func (g *guest) patch(t *testing.T) (string, error) {
	stream, err := diffstream.Open(t.Context(), g, &pb.DiffRequest{Contents: true})
	if err != nil {
		return "", err
	}
	var patch bytes.Buffer
	err = Write(&patch, stream)
	return patch.String(), err
}
