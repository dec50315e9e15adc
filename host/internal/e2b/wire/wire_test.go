package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
)

func frame(flags byte, message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message)))) + message
}

func streamOf(ctx context.Context, body string) (*Stream, *httptest.ResponseRecorder) {
	r, w := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", streamType)
	r.Header.Set("Keepalive-Ping-Interval", "10")
	return NewStream(w, r), w
}

func TestOnlyAnEmptyOptionMayBeUnknown(t *testing.T) {
	for text, refused := range map[string]string{
		``: "", `{"known": {"a": ""}}`: "", `{"x": null, "y": [], "z": {}, "inner": {"w": []}}`: "",
		`{"x": false}`: `"x"`, `{"inner": {"w": [1]}}`: `"w"`, `{"x": {"y": {}}}`: `"x"`, `{"known": 1}`: "nown", `[]`: "array", `{`: "EOF",
	} {
		var options struct {
			Known map[string]string
			Inner struct{}
		}
		if err := DecodeOptions([]byte(text), &options); (err == nil) != (refused == "") || !strings.Contains(fmt.Sprint(err), refused) {
			t.Errorf("%s gave %v, want a refusal of %q", text, err, refused)
		}
	}
}

func TestAnErrorHasAStatusAndACode(t *testing.T) {
	for err, want := range map[error]string{
		&fs.PathError{Err: syscall.ENOENT}: "404 not_found",
		&fs.PathError{Err: syscall.EEXIST}: "409 already_exists",
		&fs.PathError{Err: syscall.ENOSPC}: "507 failed_precondition",
		host.ErrInterrupted:                "409 aborted",
		host.ErrUnknownUser:                "401 unauthenticated",
		io.ErrClosedPipe:                   "500 internal",
	} {
		if got := fmt.Sprint(ErrorOf(err).Status, " ", rpcErrorOf(err).Code); got != want {
			t.Errorf("%v is %s, want %s", err, got, want)
		}
	}
}

func TestAStreamTakesExactlyOneWholeMessage(t *testing.T) {
	good := frame(0, `{"a": 1}`)
	for body, refused := range map[string]string{
		good: "", "": "no message", good + good: "must end", good[:3]: "within", good[:8]: "within",
		frame(1, "{}"): "compressed", "\x00\x01\x00\x00\x01": "16 MiB", frame(0, `{"b": 1}`): `"b"`,
	} {
		stream, _ := streamOf(t.Context(), body)
		var in struct{ A int }
		if err := stream.ReceiveOnly(&in); (err == nil && in.A == 1) != (refused == "") || !strings.Contains(fmt.Sprint(err), refused) {
			t.Errorf("%q gave %v and %v, want a refusal of %q", body, in, err, refused)
		}
	}
}

func TestAStreamPingsUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, w := streamOf(t.Context(), "")
		stream.KeepAlive("ping")
		time.Sleep(25 * time.Second)
		stream.End(Errorf(http.StatusNotFound, "gone"))
		time.Sleep(time.Minute)
		want := strings.Repeat(frame(0, `"ping"`), 2) + frame(endOfStream, `{"error":{"code":"not_found","message":"gone"}}`)
		if err := stream.Send("late"); err == nil || w.Body.String() != want {
			t.Errorf("the stream has %q, want %q; a late message gave %v", w.Body, want, err)
		}
	})
}

func FuzzReadFrame(f *testing.F) {
	f.Add([]byte(frame(0, "{}") + frame(0, "")))
	f.Fuzz(func(t *testing.T, body []byte) {
		var again string
		for r := bytes.NewReader(body); ; {
			message, err := readFrame(r)
			if errors.Is(err, io.EOF) && again != string(body) || !strings.HasPrefix(string(body), again) {
				t.Fatalf("the frames of %q make %q", body, again)
			} else if err != nil {
				return
			}
			again += frame(0, string(message))
		}
	})
}
