//go:build linux && fleet

package fleet

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

const e2bDomain = "waxvm.localhost:7443"

// An e2bClient makes the requests that E2B's SDKs do. It sends each to the next of the nodes that are running.
type e2bClient struct {
	t    *testing.T
	web  *http.Client
	key  string
	turn atomic.Int32
}

func newE2BClient(f *testFleet, project string) *e2bClient {
	c := &e2bClient{t: f.t, key: f.newKey(project)}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(f.nodes[0].caPEM())
	dialNext := func(ctx context.Context, _, _ string) (net.Conn, error) {
		for {
			n := f.nodes[int(c.turn.Add(1))%len(f.nodes)]
			select {
			case <-n.Exited():
			default:
				return new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(n.URL, "https://"))
			}
		}
	}
	c.web = &http.Client{Transport: &http.Transport{DialContext: dialNext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return c
}

// send makes a request with some headers, each a name and then a value. The test's end closes the response.
func (c *e2bClient) send(method, url, body string, headers ...string) (status int, _ io.Reader) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(rig.Context(c.t), method, url, strings.NewReader(body))
	rig.Must(c.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.web.Do(request)
	rig.Must(c.t, err)
	c.t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode, response.Body
}

// want is like send, but checks the status and returns the body.
func (c *e2bClient) want(want int, method, url, body string, headers ...string) string {
	c.t.Helper()
	status, response := c.send(method, url, body, headers...)
	text, err := io.ReadAll(response)
	if status != want || err != nil {
		c.t.Fatalf("%s %s %.200s got %d, want %d: %s (%v)", method, url, body, status, want, text, err)
	}
	return string(text)
}

// api makes a request with the key, such as "GET /sandboxes".
func (c *e2bClient) api(want int, line, body string) string {
	c.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	return c.want(want, method, "https://api."+e2bDomain+path, body, "X-Api-Key", c.key)
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// An e2bSandbox is the answer to a create.
type e2bSandbox struct {
	SandboxID, EnvdAccessToken, TrafficAccessToken string
	*e2bClient                                     `json:"-"`
}

func (c *e2bClient) create(template string) e2bSandbox {
	c.t.Helper()
	b := decodeJSON[e2bSandbox](c.t, c.api(http.StatusCreated, "POST /v2/sandboxes", fmt.Sprintf(`{"templateID": %q, "timeout": 3600, "memoryMB": 128}`, template)))
	b.e2bClient = c
	return b
}

func (b e2bSandbox) url(port int, path string) string {
	return fmt.Sprintf("https://%d-%s.%s%s", port, b.SandboxID, e2bDomain, path)
}

// envd makes a request to the API that E2B's envd serves inside a sandbox.
func (b e2bSandbox) envd(want int, line, contentType, body string) string {
	b.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	return b.want(want, method, b.url(49983, path), body, "X-Access-Token", b.EnvdAccessToken, "Content-Type", contentType)
}

// rpc calls a unary method, such as "process.Process/List".
func (b e2bSandbox) rpc(want int, method, message string) string {
	b.t.Helper()
	return b.envd(want, "POST /"+method, "application/json", message)
}

// stream calls a streaming method, and returns a function that waits for its next message.
func (b e2bSandbox) stream(method, message string) (next func() string) {
	b.t.Helper()
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	_, response := b.send(http.MethodPost, b.url(49983, "/"+method), string(frame), "X-Access-Token", b.EnvdAccessToken, "Content-Type", "application/connect+json")
	return func() string {
		b.t.Helper()
		for {
			var header [5]byte
			var text bytes.Buffer
			rig.Must(b.t, rig.ErrOf(io.ReadFull(response, header[:])))
			if _, err := io.CopyN(&text, response, int64(binary.BigEndian.Uint32(header[1:]))); err != nil || header[0] != 0 {
				b.t.Fatalf("%s %s ended with %q%s (%v)", method, message, header, &text, err)
			}
			if !strings.Contains(text.String(), `"keepalive"`) {
				return text.String()
			}
		}
	}
}

// An e2bCommand is one client's view of a command.
type e2bCommand struct {
	t        *testing.T
	next     func() string
	selector string // as a field of a message
}

type e2bProcessEvent struct {
	Event struct {
		Start struct{ PID int }
		Data  struct{ Stdout []byte }
		End   *struct{ Status string }
	}
}

func (b e2bSandbox) follow(method, message string) e2bCommand {
	b.t.Helper()
	next := b.stream("process.Process/"+method, message)
	return e2bCommand{b.t, next, fmt.Sprintf(`"process": {"pid": %d}`, decodeJSON[e2bProcessEvent](b.t, next()).Event.Start.PID)}
}

func (b e2bSandbox) start(script string) e2bCommand {
	b.t.Helper()
	return b.follow("Start", fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-c", %q]}}`, script))
}

// connect attaches a new client to a command.
func (b e2bSandbox) connect(to e2bCommand) e2bCommand {
	b.t.Helper()
	return b.follow("Connect", "{"+to.selector+"}")
}

// wait returns the rest of a command's stdout, and how it ended.
func (c e2bCommand) wait() (stdout, status string) {
	c.t.Helper()
	for {
		event := decodeJSON[e2bProcessEvent](c.t, c.next()).Event
		if stdout += string(event.Data.Stdout); event.End != nil {
			return stdout, event.End.Status
		}
	}
}

func (c e2bCommand) wantOutput(want string) {
	c.t.Helper()
	if got, status := c.wait(); got != want {
		c.t.Errorf("a command printed %q, want %q; it ended with %s", got, want, status)
	}
}
