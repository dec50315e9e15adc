package rpc

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// wantInvalid checks that err is a refusal that can cross gRPC, and is short whatever was refused.
func wantInvalid(t *testing.T, err error, says string) {
	t.Helper()
	if !errkind.Invalid.Matches(err) {
		t.Errorf("got %v, want a refusal that says %q", err, says)
	} else if text := err.Error(); !strings.Contains(text, says) || len(text) > 1024 || !utf8.ValidString(text) {
		t.Errorf("got %q, want a short text that says %q", text, says)
	}
}

func validStart() *pb.Start {
	return &pb.Start{Token: make([]byte, 16), Command: &pb.Command{Args: [][]byte{[]byte("true")}}}
}

func filler(size int) []byte { return bytes.Repeat([]byte("x"), size) }

func TestStartCheckAccepts(t *testing.T) {
	for name, change := range map[string]func(*pb.Start){
		"the longest ID":       func(s *pb.Start) { s.Id = make([]byte, maxID) },
		"no command to attach": func(s *pb.Start) { s.Id, s.Command = []byte("id"), nil },
		"a long script":        func(s *pb.Start) { s.Command.Shell, s.Command.Args = "main", [][]byte{filler(maxCommand - 100)} },
		"the longest argument": func(s *pb.Start) { s.Command.Args = slices.Repeat([][]byte{filler(maxArg)}, 7) },
		"any bytes":            func(s *pb.Start) { s.Command.Env = [][]byte{[]byte("\xff \n=\xfe"), []byte("EMPTY=")} },
		"a shell":              func(s *pb.Start) { s.Command.Shell = "main" },
		"a service":            func(s *pb.Start) { s.Id, s.Command.Service = []byte("web"), true },
	} {
		start := validStart()
		change(start)
		if err := CheckStart(start); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestStartCheckRefuses(t *testing.T) {
	nul := []byte("A=\x00")
	for _, c := range []struct {
		says   string
		change func(*pb.Start)
	}{
		{"limit is 256", func(s *pb.Start) { s.Id = make([]byte, maxID+1) }},
		{"token", func(s *pb.Start) { s.Token = nil }},
		{"negative", func(s *pb.Start) { s.Offset = -1 }},
		{"no command", func(s *pb.Start) { s.Command.Args = nil }},
		{"service name", func(s *pb.Start) { s.Command.Service = true }},
		{"can't be a service", func(s *pb.Start) { s.Id, s.Command.Message, s.Command.Service = []byte("id"), new("hi"), true }},
		{"shell name", func(s *pb.Start) { s.Command.Shell = "../x" }},
		{"one script", func(s *pb.Start) { s.Command.Shell, s.Command.Args = "main", make([][]byte, 2) }},
		{"NAME=value", func(s *pb.Start) { s.Command.Env = [][]byte{filler(maxArg)} }},
		{"NAME=value", func(s *pb.Start) { s.Command.Env = [][]byte{[]byte("=value")} }},
		{"NUL", func(s *pb.Start) { s.Command.Args[0] = nul }},
		{"NUL", func(s *pb.Start) { s.Command.Env = [][]byte{nul} }},
		{"NUL", func(s *pb.Start) { s.Command.Dir = nul }},
		{"NUL", func(s *pb.Start) { s.Command.User = nul }},
		{"limit is 131071", func(s *pb.Start) { s.Command.Args[0] = filler(maxArg + 1) }},
		{"under 1 MiB", func(s *pb.Start) { s.Command.Shell, s.Command.Args = "main", [][]byte{filler(maxCommand)} }},
		{"limit of 1048576", func(s *pb.Start) { s.Command.Args = slices.Repeat([][]byte{filler(maxArg)}, 8) }},
		{"limit of 1048576", func(s *pb.Start) { s.Command.Args = make([][]byte, maxCommand/8) }},
	} {
		start := validStart()
		c.change(start)
		wantInvalid(t, CheckStart(start), c.says)
	}
	wantInvalid(t, CheckStart(nil), "token")
}

func FuzzStartCheck(f *testing.F) {
	seed := validStart()
	seed.Id, seed.Command.Env, seed.Command.Shell, seed.Command.Dir = []byte("id"), [][]byte{[]byte("A=1")}, "main", []byte("/")
	wire, err := proto.Marshal(seed)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(wire)
	f.Fuzz(func(t *testing.T, wire []byte) {
		var start pb.Start
		if proto.Unmarshal(wire, &start) != nil {
			return
		}
		if err := CheckStart(&start); err != nil {
			wantInvalid(t, err, "")
		} else if c := start.GetCommand(); c != nil {
			all := slices.Concat(slices.Concat(c.GetArgs()...), slices.Concat(c.GetEnv()...), c.GetDir(), c.GetUser())
			if len(c.GetArgs()) == 0 || bytes.IndexByte(all, 0) >= 0 || strings.Contains(c.GetShell(), "/") {
				t.Errorf("took a command that can't be run: %v", c)
			}
		}
	})
}
