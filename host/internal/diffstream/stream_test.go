package diffstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host/internal/hosterr"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A script is what a guest answers to one request. Each step is a response or an error.
type script []any

// A guest answers each request with its next script.
type guest struct {
	pb.CheckpointServiceClient
	grpc.ClientStream
	scripts []script
	current script
}

func (g *guest) Diff(context.Context, *pb.DiffRequest, ...grpc.CallOption) (pb.CheckpointService_DiffClient, error) {
	g.current, g.scripts = g.scripts[0], g.scripts[1:]
	return g, nil
}

func (g *guest) Recv() (*pb.DiffResponse, error) {
	if len(g.current) == 0 {
		return nil, io.EOF
	}
	step := g.current[0]
	g.current = g.current[1:]
	response, _ := step.(*pb.DiffResponse)
	err, _ := step.(error)
	return response, err
}

func span(id, dir string) *pb.DiffResponse {
	return &pb.DiffResponse{Response: &pb.DiffResponse_Span{Span: &pb.DiffSpan{Id: []byte(id), Dir: []byte(dir)}}}
}

func list(all ...*pb.Difference) *pb.DiffResponse {
	return &pb.DiffResponse{Response: &pb.DiffResponse_Differences{Differences: &pb.Differences{Differences: all}}}
}

func data(text string) *pb.DiffResponse {
	return &pb.DiffResponse{Response: &pb.DiffResponse_Data{Data: []byte(text)}}
}

func dir(path string) *pb.FileVersion { return &pb.FileVersion{Path: []byte(path), Mode: 0o40755} }

func file(path string, size int64) *pb.FileVersion {
	return &pb.FileVersion{Path: []byte(path), Mode: 0o100644, Size: size}
}

func addedDirs(paths ...string) *pb.DiffResponse {
	var all []*pb.Difference
	for _, path := range paths {
		all = append(all, &pb.Difference{New: dir(path)})
	}
	return list(all...)
}

// read returns each path of a diff of the call "id", with the contents after it.
func read(t *testing.T, scripts ...script) (got []string, _ error) {
	s, err := Open(t.Context(), &guest{scripts: scripts}, &pb.DiffRequest{Id: []byte("id"), Contents: true})
	for err == nil {
		var d *pb.Difference
		if d, err = s.Next(); errors.Is(err, io.EOF) {
			return got, nil
		} else if err == nil {
			var before, after bytes.Buffer
			err = s.CopyContents(&before, &after)
			got = append(got, strings.TrimSpace(Path(d)+" "+before.String()+" "+after.String()))
		}
	}
	return got, err
}

func TestHonestDiff(t *testing.T) {
	got, err := read(t, script{
		span("id", "/"), addedDirs(".", "!", "a", "a/b", "a-b"), list(),
		list(&pb.Difference{Old: file("f", 3), New: file("f", 2), ContentsDiffer: true, ContentsFollow: true}), data("o"), data("ld"), data("nu"),
		list(&pb.Difference{Old: file("0", 9), New: file("\xff", 9)}),
	})
	if want := []string{".", "!", "a", "a/b", "a-b", "f old nu", "\xff"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestSkippedContentsAreLimited(t *testing.T) {
	added := func(path string, size int64) *pb.DiffResponse {
		return list(&pb.Difference{New: file(path, size), ContentsFollow: true})
	}
	answer := script{span("id", "/"), added("a", 1), data("a"), addedDirs("kept"), added("sparse", maxSkipped)}
	s, err := Open(t.Context(), &guest{scripts: []script{answer}}, &pb.DiffRequest{Id: []byte("id"), Contents: true})
	if err != nil {
		t.Fatal(err)
	}
	s.Skip = func(d *pb.Difference) (bool, error) { return Path(d) != "kept", nil }
	if d, err := s.Next(); err != nil || Path(d) != "kept" {
		t.Errorf("the first difference is %v (%v)", d, err)
	}
	if _, err := s.Next(); !errors.Is(err, hosterr.ErrExhausted) {
		t.Errorf("at the file that is one byte too many, got %v", err)
	}
}

func TestBrokenStream(t *testing.T) {
	lost, start := status.Error(codes.Unavailable, "lost"), span("id", "/")
	got, err := read(t, script{lost}, script{start, errkind.Interrupted.Errorf("pausing")}, script{start, list(), lost}, script{start, addedDirs("a")})
	if err != nil || !slices.Equal(got, []string{"a"}) {
		t.Errorf("after breaks before the first difference, got %q and %v", got, err)
	}
	for _, broken := range []script{
		{start, addedDirs("a"), lost},
		{start, list(&pb.Difference{New: file("a", 1), ContentsFollow: true}), lost},
	} {
		if got, err := read(t, broken); !errors.Is(err, hosterr.ErrInterrupted) || !slices.Equal(got, []string{"a"}) {
			t.Errorf("after a later break, got %q and %v", got, err)
		}
	}
}

func TestMalformedDiffsAreRefused(t *testing.T) {
	start, long := span("id", "/"), strings.Repeat("x", protocol.MaxPath+1)
	one := func(d *pb.Difference, rest ...any) script { return append(script{start, list(d)}, rest...) }
	added := func(v *pb.FileVersion) script { v.Path = []byte("a"); return one(&pb.Difference{New: v}) }
	sized := func(size int64) *pb.Difference { return &pb.Difference{New: file("a", size), ContentsFollow: true} }
	scripts := map[string]script{
		"nothing":            {},
		"no span":            {addedDirs("a")},
		"two spans":          {start, start},
		"another call":       {span("other", "/")},
		"relative directory": {span("id", "a")},
		"unclean directory":  {span("id", "/a/..")},
		"long directory":     {span("id", "/"+long)},
		"too many":           {start, addedDirs(make([]string, protocol.MaxDifferences+1)...)},
		"repeated":           {start, addedDirs("a"), addedDirs("a")},
		"repeated top":       {start, addedDirs(".", ".")},
		"child first":        {start, addedDirs("a/b", "a")},
		"no sides":           one(&pb.Difference{}),
		"no type":            added(&pb.FileVersion{Mode: 0o644}),
		"wide mode":          added(&pb.FileVersion{Mode: 0o1040755}),
		"no target":          added(&pb.FileVersion{Mode: 0o120777}),
		"long target":        added(&pb.FileVersion{Mode: 0o120777, Target: []byte(long)}),
		"needless target":    added(&pb.FileVersion{Mode: 0o40755, Target: []byte("b")}),
		"negative size":      one(sized(-1)),
		"renamed top":        one(&pb.Difference{Old: dir("."), New: dir("a")}),
		"renamed to a file":  one(&pb.Difference{Old: dir("a"), New: file("b", 0), ContentsFollow: true}),
		"two sizes":          one(&pb.Difference{Old: file("a", 1), New: file("a", 2)}),
		"no contents":        added(file("a", 1)),
		"needless contents":  one(&pb.Difference{New: dir("a"), ContentsFollow: true}),
		"stray data":         {start, data("x")},
		"short data":         one(sized(2), data("x")),
		"long data":          one(sized(2), data("xyz")),
		"empty data":         one(sized(1), data(""), data("x")),
		"huge data":          one(sized(1<<20), data(strings.Repeat("x", 1<<20))),
		"late data":          {start, list(sized(1), &pb.Difference{New: dir("b")}), data("x")},
		"mixed data":         one(&pb.Difference{Old: file("a", 1), New: file("a", 1), ContentsDiffer: true, ContentsFollow: true}, data("xy")),
	}
	for _, path := range []string{"", "/a", "..", "a/../../b", "a/", "a//b", "./a", "a\x00", long} {
		scripts["new path "+path] = script{start, addedDirs(path)}
		scripts["old path "+path] = one(&pb.Difference{Old: dir(path), New: dir("b")})
	}
	for name, s := range scripts {
		if _, err := read(t, s); err == nil || !strings.Contains(err.Error(), "malformed") || len(err.Error()) > 300 {
			t.Errorf("%.30q gave %v", name, err)
		}
	}
}
