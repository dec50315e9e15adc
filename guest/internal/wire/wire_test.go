package wire

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func encode(t testing.TB, fields ...string) []byte {
	t.Helper()
	var b bytes.Buffer
	if err := Write(&b, fields...); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func TestMessagesKeepTheirBytesAndBounds(t *testing.T) {
	messages := [][]string{{"a", "", "\x00\xff"}, nil, {strings.Repeat("x", maxMessage-8)}}
	var stream bytes.Buffer
	for _, fields := range messages {
		stream.Write(encode(t, fields...))
	}
	for _, want := range messages {
		if got, err := Read(&stream, len(want)); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %.20q, %v, want %.20q", got, err, want)
		}
	}
	if _, err := Read(&stream, 0); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v, want EOF", err)
	}
	if err := Write(&stream, strings.Repeat("x", maxMessage)); err == nil || stream.Len() > 0 {
		t.Errorf("an oversized message: %v, with %d bytes written", err, stream.Len())
	}
}

// EOF means a successful exec of the image's init, so a damaged reply must never be reported as EOF.
func TestDamagedReplies(t *testing.T) {
	for name, message := range map[string][]byte{
		"no body":            {4, 0, 0, 0},
		"oversized":          {0xff, 0xff, 0xff, 0xff},
		"cut length":         {1, 0, 0, 0, 9},
		"field past the end": {4, 0, 0, 0, 9, 0, 0, 0},
		"no fields":          encode(t),
		"too few results":    encode(t, "ok"),
		"unknown kind":       encode(t, "maybe", "1"),
		"short failure":      encode(t, "failed", StepUser),
		"bad errno":          encode(t, "failed", StepUser, "two", "message"),
	} {
		if _, err := ReadReply(bytes.NewReader(message), 1); !errors.Is(err, errMalformed) {
			t.Errorf("%s: %v, want %v", name, err, errMalformed)
		}
	}
}

func TestReplies(t *testing.T) {
	var stream bytes.Buffer
	want := Failure{Step: StepProgram, Errno: 2, Message: "no such file"}
	if err := errors.Join(WriteOK(&stream, "42"), WriteFailure(&stream, &want)); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadReply(&stream, 1); err != nil || !slices.Equal(got, []string{"42"}) {
		t.Errorf("got %q, %v, want 42", got, err)
	}
	_, err := ReadReply(&stream, 0)
	if got, ok := errors.AsType[*Failure](err); !ok || *got != want {
		t.Errorf("got %#v, want %#v", err, want)
	}
}

var fullExec = Exec{Args: []string{"sh", ""}, Env: []string{"A=\xff"}, Dirs: []string{"/", "tmp"}, User: "agent", Terminal: "/dev/pts/0"}

func TestExec(t *testing.T) {
	if got, err := ParseExec(fullExec.Fields()); err != nil || !reflect.DeepEqual(got, fullExec) {
		t.Errorf("got %+v, %v, want %+v", got, err, fullExec)
	}
	for _, fields := range [][]string{nil, fullExec.Fields()[1:], Exec{}.Fields(), slices.Replace(fullExec.Fields(), 2, 3, "cut")} {
		if _, err := ParseExec(fields); !errors.Is(err, errMalformed) {
			t.Errorf("%q: %v, want %v", fields, err, errMalformed)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(encode(f, fullExec.Fields()...))
	f.Add(encode(f, "ok", "42"))
	f.Add(encode(f, "failed", StepUser, "2", "message"))
	f.Fuzz(func(t *testing.T, message []byte) {
		if results, err := ReadReply(bytes.NewReader(message), 1); err == nil && len(results) == 0 {
			t.Error("a reply lacks the result that was asked for")
		}
		fields, err := Read(bytes.NewReader(message), 0)
		if err != nil {
			return
		}
		if again := Pack(fields); !bytes.HasPrefix(message[4:], []byte(again)) {
			t.Errorf("%q was read as %q", message, fields)
		}
		if started, err := ParseStarted(fields); err == nil && (started.PID < 2 || started.TenantPID < 0) {
			t.Errorf("accepted %+v, whose PID is no child's", started)
		}
		if exec, err := ParseExec(fields); err == nil {
			if again, err := ParseExec(exec.Fields()); err != nil || len(exec.Args) == 0 || !reflect.DeepEqual(again, exec) {
				t.Errorf("%+v came back as %+v, %v", exec, again, err)
			}
		}
	})
}
