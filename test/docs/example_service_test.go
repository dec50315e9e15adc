//go:build linux && !quick

package docs

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// An exampleService is one run of host/examples/service.
type exampleService struct {
	*rig.CLIProcess
	url string
}

func startService(t *testing.T, program, dir string) exampleService {
	c := rig.NewCLI(t, "WAXVM_ASSETS="+rig.AssetsDir)
	cmd := exec.CommandContext(rig.Context(t), program, "-dir", dir, "-listen", "127.0.0.1:0")
	cmd.Env = c.Env
	p := c.Start(cmd)
	t.Cleanup(func() { _ = p.Process.Kill(); p.Finish() })
	line, err := p.Out.ReadString('\n')
	if err != nil {
		t.Fatalf("the service has ended: %+v", p.Finish())
	}
	return exampleService{p, strings.TrimSpace(line)}
}

// request sends a request, checks the status, and returns the body.
func (s exampleService) request(status int, method, user, id, script, lastEventID string) *bufio.Reader {
	s.T.Helper()
	request, err := http.NewRequestWithContext(rig.Context(s.T), method, s.url+"/users/"+url.PathEscape(user)+"/calls/"+id, strings.NewReader(script))
	rig.Must(s.T, err)
	request.Close = true
	request.Header.Set("Last-Event-ID", lastEventID)
	response, err := new(http.Transport).RoundTrip(request)
	rig.Must(s.T, err)
	s.T.Cleanup(func() { response.Body.Close() })
	if response.StatusCode != status {
		said, _ := io.ReadAll(response.Body)
		s.T.Fatalf("%s of %s gave %s: %s", method, id, response.Status, said)
	}
	return bufio.NewReader(response.Body)
}

// An eventListener reads server-sent events as a browser does. It keeps their text and the last ID.
// It puts every event other than output in braces.
type eventListener struct{ text, lastID string }

func (l *eventListener) readUntil(t *testing.T, events *bufio.Reader, end string) {
	t.Helper()
	field := func(name string) string {
		line, err := events.ReadString('\n')
		value, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), name)
		if err != nil || !ok || strings.Contains(line, "\r") {
			t.Fatalf("after %.200q came %.200q and %v, want %q", l.text, line, err, name)
		}
		return value
	}
	for !strings.HasSuffix(l.text, end) {
		kind, id, data, _ := field("event: "), field("id: "), field("data: "), field("")
		var text string
		rig.Must(t, json.Unmarshal([]byte(data), &text))
		if kind != "output" {
			text = "{" + kind + ": " + text + "}"
		}
		l.text, l.lastID = l.text+text, id
	}
}

func TestExampleService(t *testing.T) {
	t.Parallel()
	const (
		user = "../Zoë O'Neil\r\n$(reboot)"
		// The script stops in the middle of a euro sign, and continues after the service has been killed.
		script = `echo ran >>/root/runs; mkfifo /root/go; printf 'a\r\nevent: forged\n\nb\rc \342\202'
			read </root/go; printf '\254\n'; seq 3000 >&2; cat /root/runs; printf '\377\342'; exit 3`
	)
	program, dir := filepath.Join(t.TempDir(), "service"), rig.StateDir(t)
	rig.Must(t, fixture.Build(rig.Context(t), program, "host/examples/service"))

	s := startService(t, program, dir)
	s.request(http.StatusAccepted, "PUT", user, "first", script, "")
	var browser eventListener
	browser.readUntil(t, s.request(http.StatusOK, "GET", user, "first", "", ""), "c ")
	rig.Must(t, s.Process.Kill())
	s.Finish()

	s = startService(t, program, dir)
	s.request(http.StatusAccepted, "PUT", user, "first", script, "")
	resumed := s.request(http.StatusOK, "GET", user, "first", "", browser.lastID)
	s.request(http.StatusAccepted, "PUT", user, "second", "echo >/root/go", "")
	browser.readUntil(t, resumed, "}")
	if want := "a\r\nevent: forged\n\nb\rc €\n" + rig.SeqOutput(3000) + "ran\n\ufffd\ufffd{result: exit status 3}"; browser.text != want {
		t.Errorf("heard %d bytes, want %d: %.60q ... %q", len(browser.text), len(want), browser.text, browser.text[max(0, len(browser.text)-60):])
	}

	s.request(http.StatusNoContent, "GET", user, "first", "", browser.lastID)
	s.request(http.StatusNotFound, "GET", strings.ToLower(user), "first", "", "")
	s.request(http.StatusBadRequest, "GET", user, "first", "", "-1")
	s.request(http.StatusConflict, "PUT", user, "first", "true", "")
	s.request(http.StatusBadRequest, "PUT", user, "nul", "\x00", "")
	s.request(http.StatusRequestEntityTooLarge, "PUT", user, "long", strings.Repeat("#", 64<<10+1), "")
	new(eventListener).readUntil(t, s.request(http.StatusOK, "GET", user, "third", "", ""), "{unknown: no call has this ID}")

	rig.Must(t, s.Process.Signal(unix.SIGTERM))
	if got := s.Finish(); got.Status != 0 || len(rig.ProcessesIn(dir)) == 0 {
		t.Errorf("on SIGTERM, it ended with %+v and left %q, want the VM still", got, rig.ProcessesIn(dir))
	}
}
