//go:build linux

package test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"image"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// nodeModules returns the directory with the official TypeScript client, which it installs in the cache once for each lockfile.
var nodeModules = sync.OnceValues(func() (string, error) {
	lock, err := os.ReadFile("testdata/mcp/package-lock.json")
	if err != nil {
		return "", err
	}
	userCache, _ := os.UserCacheDir()
	tools := filepath.Join(cmp.Or(os.Getenv("WAXVM_CACHE"), filepath.Join(userCache, "waxvm")), "tools")
	dir := filepath.Join(tools, fmt.Sprintf("mcp-client@%.8x", sha256.Sum256(lock)))
	modules := filepath.Join(dir, "node_modules")
	if _, err := os.Stat(modules); err == nil {
		return modules, nil
	}
	work := fmt.Sprint(dir, ".", os.Getpid())
	defer os.RemoveAll(work)
	if err := os.CopyFS(work, os.DirFS("testdata/mcp")); err != nil {
		return "", err
	}
	npm := exec.Command("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	npm.Dir = work
	if said, err := npm.CombinedOutput(); err != nil {
		return "", fmt.Errorf("npm ci, which `make setup` installs: %w\n%s", err, said)
	}
	if err := os.Rename(work, dir); !os.IsExist(err) { // another run was quicker
		return modules, err
	}
	return modules, nil
})

// An mcpClient is that client, connected to a `waxvm mcp` of its own.
type mcpClient struct {
	*cliProcess
	calls      int
	replies    map[int]toolReply // those that came before they were asked for
	progressed map[int]bool      // the calls whose progress the server has reported
	server     struct {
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

func startMCP(c cli, args ...string) *mcpClient {
	c.t.Helper()
	modules, err := nodeModules()
	must(c.t, err)
	node := exec.CommandContext(testContext(c.t), "node", append([]string{"testdata/mcp/client.js", filepath.Join(binDir, "waxvm"), "mcp"}, args...)...)
	node.Env = append(slices.Clone(c.env), "NODE_PATH="+modules)
	m := &mcpClient{cliProcess: c.start(node), replies: map[int]toolReply{}, progressed: map[int]bool{}}
	c.t.Cleanup(func() { m.stdin.Close(); m.wait() })
	must(c.t, json.Unmarshal(m.nextLine(), &m.server))
	return m
}

func (m *mcpClient) nextLine() []byte {
	m.t.Helper()
	line, err := m.stdout.ReadBytes('\n')
	if err != nil {
		m.t.Fatalf("the client has ended: %+v", m.wait())
	}
	return line
}

// close hangs up, and wants no complaint from the client or the server.
func (m *mcpClient) close() {
	m.t.Helper()
	m.stdin.Close()
	if got := m.wait(); got.status != 0 || got.stderr != "" {
		m.t.Errorf("the client ended with %+v", got)
	}
}

// wantTools takes each tool's name and arguments, with a question mark on those that are optional.
func (m *mcpClient) wantTools(want ...string) {
	m.t.Helper()
	var got []string
	for _, tool := range m.server.Tools {
		names := slices.Sorted(maps.Keys(tool.InputSchema.Properties))
		for i, name := range names {
			if tool.Description == "" || tool.InputSchema.Properties[name].Description == "" {
				m.t.Errorf("%s or its %s has no description", tool.Name, name)
			}
			if !slices.Contains(tool.InputSchema.Required, name) {
				names[i] += "?"
			}
		}
		got = append(got, tool.Name+"("+strings.Join(names, " ")+")")
	}
	if !slices.Equal(got, want) {
		m.t.Errorf("the tools are %q, want %q", got, want)
	}
}

// begin starts a call, whose arguments are JSON with a %s for each text.
func (m *mcpClient) begin(tool, arguments string, texts ...string) (id int) {
	for _, text := range texts {
		quoted, _ := json.Marshal(text)
		arguments = strings.Replace(arguments, "%s", string(quoted), 1)
	}
	m.calls++
	fmt.Fprintf(m.stdin, `{"id": %d, "tool": %q, "arguments": %s}`+"\n", m.calls, tool, arguments)
	return m.calls
}

func (m *mcpClient) cancel(id int) { fmt.Fprintf(m.stdin, `{"id": %d}`+"\n", id) }

func (m *mcpClient) await(id int) toolReply {
	m.t.Helper()
	for m.replies[id].ID == 0 {
		m.receive()
	}
	return m.replies[id]
}

// awaitProgress fails if the call ends before any progress is reported.
func (m *mcpClient) awaitProgress(id int) {
	m.t.Helper()
	for !m.progressed[id] && m.replies[id].ID == 0 {
		m.receive()
	}
	if !m.progressed[id] {
		m.t.Errorf("with no progress, the call ended as %q", m.replies[id].text())
	}
}

func (m *mcpClient) receive() {
	m.t.Helper()
	var line struct {
		toolReply
		ProgressOf int
	}
	must(m.t, json.Unmarshal(m.nextLine(), &line))
	m.replies[line.ID], m.progressed[line.ProgressOf] = line.toolReply, true
}

func (m *mcpClient) call(tool, arguments string, texts ...string) toolReply {
	m.t.Helper()
	return m.await(m.begin(tool, arguments, texts...))
}

func (m *mcpClient) bash(script string) toolReply {
	m.t.Helper()
	return m.call("bash", `{"command": %s}`, script)
}

type toolReply struct {
	ID      int
	IsError bool
	Refusal string // the client's error, if there is no result
	Content []struct {
		Text, MIMEType string
		Data           []byte
	}
}

func (r toolReply) text() string {
	if len(r.Content) == 0 {
		return r.Refusal
	}
	return r.Content[0].Text
}

func (r toolReply) succeeds(t *testing.T, part string) { t.Helper(); r.has(t, false, part) }
func (r toolReply) fails(t *testing.T, part string)    { t.Helper(); r.has(t, true, part) }

func (r toolReply) has(t *testing.T, isError bool, part string) {
	t.Helper()
	if r.IsError != isError || r.Refusal != "" || !strings.Contains(r.text(), part) {
		t.Errorf("got %.1000q (an error: %t), want %q in it (an error: %t)", r.text(), r.IsError, part, isError)
	}
}

func (r toolReply) image(t *testing.T) image.Image {
	t.Helper()
	if len(r.Content) != 2 {
		t.Fatalf("got %.1000q, and no image", r.text())
	}
	picture, format, err := image.Decode(bytes.NewReader(r.Content[1].Data))
	if err != nil || r.Content[1].MIMEType != "image/"+format {
		t.Fatalf("the %s decodes as %q, with %v", r.Content[1].MIMEType, format, err)
	}
	return picture
}
