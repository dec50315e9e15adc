//go:build linux

// Package mcpclient talks to `waxvm mcp` through the official TypeScript client.
package mcpclient

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// testdata returns the directory with the client's script and lockfile.
func testdata() string { return filepath.Join(rig.Root, "test/internal/mcpclient/testdata") }

var nodeModules = sync.OnceValues(func() (string, error) { return fixture.NodeModules("mcp-client", testdata()) })

// A Client is the TypeScript client, connected to a `waxvm mcp` of its own.
type Client struct {
	*rig.CLIProcess
	calls      int
	replies    map[int]Reply // the replies so far, by the ID of their call
	progressed map[int]bool  // the calls whose progress the server has reported
	Server     struct {
		PID          int
		Instructions string
		Tools        []struct {
			Name, Description string
			InputSchema       struct {
				Properties map[string]struct{ Description string }
				Required   []string
			}
		}
	}
}

// Start starts a client, which runs `waxvm mcp` with these arguments.
func Start(c rig.CLI, args ...string) *Client {
	c.T.Helper()
	modules, err := nodeModules()
	rig.Must(c.T, err)
	node := exec.CommandContext(rig.Context(c.T), "node", append([]string{testdata() + "/client.js", filepath.Join(rig.BinDir, "waxvm"), "mcp"}, args...)...)
	node.Env = append(slices.Clone(c.Env), "NODE_PATH="+modules)
	m := &Client{CLIProcess: c.Start(node), replies: map[int]Reply{}, progressed: map[int]bool{}}
	c.T.Cleanup(func() { m.In.Close(); m.Finish() })
	rig.Must(c.T, json.Unmarshal(m.nextLine(), &m.Server))
	return m
}

func (m *Client) nextLine() []byte {
	m.T.Helper()
	line, err := m.Out.ReadBytes('\n')
	if err != nil {
		m.T.Fatalf("the client has ended: %+v", m.Finish())
	}
	return line
}

// Close disconnects, and checks that neither the client nor the server reports an error.
func (m *Client) Close() {
	m.T.Helper()
	m.In.Close()
	if got := m.Finish(); got.Status != 0 || got.Stderr != "" {
		m.T.Errorf("the client ended with %+v", got)
	}
}

// WantTools checks the server's tools. Each is written as NAME(ARGUMENTS), with a question mark after an optional argument.
func (m *Client) WantTools(want ...string) {
	m.T.Helper()
	var got []string
	for _, tool := range m.Server.Tools {
		names := slices.Sorted(maps.Keys(tool.InputSchema.Properties))
		for i, name := range names {
			if tool.Description == "" || tool.InputSchema.Properties[name].Description == "" {
				m.T.Errorf("%s or its %s has no description", tool.Name, name)
			}
			if !slices.Contains(tool.InputSchema.Required, name) {
				names[i] += "?"
			}
		}
		got = append(got, tool.Name+"("+strings.Join(names, " ")+")")
	}
	if !slices.Equal(got, want) {
		m.T.Errorf("the tools are %q, want %q", got, want)
	}
}

// Begin starts a call of a tool. arguments is JSON, in which each %s is replaced with one of texts, quoted.
func (m *Client) Begin(tool, arguments string, texts ...string) (id int) {
	for _, text := range texts {
		quoted, _ := json.Marshal(text)
		arguments = strings.Replace(arguments, "%s", string(quoted), 1)
	}
	m.calls++
	fmt.Fprintf(m.In, `{"id": %d, "tool": %q, "arguments": %s}`+"\n", m.calls, tool, arguments)
	return m.calls
}

// CancelCall cancels a call that Begin has started.
func (m *Client) CancelCall(id int) { fmt.Fprintf(m.In, `{"id": %d}`+"\n", id) }

// Await waits for a call's reply.
func (m *Client) Await(id int) Reply {
	m.T.Helper()
	for m.replies[id].ID == 0 {
		m.receive()
	}
	return m.replies[id]
}

// AwaitProgress waits until the server reports a call's progress. It fails if the call ends first.
func (m *Client) AwaitProgress(id int) {
	m.T.Helper()
	for !m.progressed[id] && m.replies[id].ID == 0 {
		m.receive()
	}
	if !m.progressed[id] {
		m.T.Errorf("with no progress, the call ended as %q", m.replies[id].Text())
	}
}

func (m *Client) receive() {
	m.T.Helper()
	var line struct {
		Reply
		ProgressOf int
	}
	rig.Must(m.T, json.Unmarshal(m.nextLine(), &line))
	m.replies[line.ID], m.progressed[line.ProgressOf] = line.Reply, true
}

// Call is Begin followed by Await.
func (m *Client) Call(tool, arguments string, texts ...string) Reply {
	m.T.Helper()
	return m.Await(m.Begin(tool, arguments, texts...))
}

// Bash calls the tool bash.
func (m *Client) Bash(script string) Reply {
	m.T.Helper()
	return m.Call("bash", `{"command": %s}`, script)
}

// A Reply is the result of a call of a tool.
type Reply struct {
	ID      int
	IsError bool
	Refusal string // the client's error, if there is no result
	Content []struct {
		Text, MIMEType string
		Data           []byte
	}
}

// Text returns the reply's text, or the client's error if there is no result.
func (r Reply) Text() string {
	if len(r.Content) == 0 {
		return r.Refusal
	}
	return r.Content[0].Text
}

// WantSuccess checks that the reply is no error, and contains part.
func (r Reply) WantSuccess(t *testing.T, part string) { t.Helper(); r.want(t, false, part) }

// WantFailure checks that the reply is an error that contains part.
func (r Reply) WantFailure(t *testing.T, part string) { t.Helper(); r.want(t, true, part) }

func (r Reply) want(t *testing.T, isError bool, part string) {
	t.Helper()
	if r.IsError != isError || r.Refusal != "" || !strings.Contains(r.Text(), part) {
		t.Errorf("got %.1000q (an error: %t), want %q in it (an error: %t)", r.Text(), r.IsError, part, isError)
	}
}

// Image returns the picture that follows the reply's text.
func (r Reply) Image(t *testing.T) image.Image {
	t.Helper()
	if len(r.Content) != 2 {
		t.Fatalf("got %.1000q, and no image", r.Text())
	}
	picture, format, err := image.Decode(bytes.NewReader(r.Content[1].Data))
	if err != nil || r.Content[1].MIMEType != "image/"+format {
		t.Fatalf("the %s decodes as %q, with %v", r.Content[1].MIMEType, format, err)
	}
	return picture
}
