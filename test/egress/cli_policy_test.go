//go:build linux

package egress

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// secretFlag returns a --secret flag whose value is in a new file.
func secretFlag(c rig.CLI, fields, value string) string {
	file := filepath.Join(c.T.TempDir(), "value")
	rig.Must(c.T, os.WriteFile(file, []byte(value), 0o600))
	return "--secret=" + fields + ",from-file=" + file
}

// runMCP runs `waxvm mcp` with a client that disconnects at once.
func runMCP(c rig.CLI, args ...string) rig.CLIResult {
	p := c.Start(c.Command(append([]string{"mcp"}, args...)...))
	p.In.Close()
	return p.Finish()
}

func TestCLITemplates(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	rig.AddImage(t, c.Dir, "app", fixture.Files{"version": []byte("1")})
	c.OK("create", "builder", "--image", "app", "--disk", "256M", "--allow", "*.test", secretFlag(c, "name=KEY,host=a.test", "mine"))
	c.OK("snapshot", "create", "builder", "template")
	defer c.OK("snapshot", "rm", "template")

	c.Run("create", "plain", "--from", "template").WantFailure(t, 0, "the secret KEY has no value here")
	wantStoredValue(t, c.Dir, "plain", "KEY", "")
	c.OK("update", "builder", "--image", "app")
	rig.AddImage(t, c.Dir, "app", fixture.Files{"version": []byte("2")})
	c.Run("update", "builder", "--image", "app").WantFailure(t, 125, "has been rebuilt")
	c.Run("create", "new", "--from", "template", "--image", "app").WantFailure(t, 125, "has been rebuilt")
	runMCP(c, "builder", "--image", "app").WantFailure(t, 0, "keeps its image")
	c.OK("update", "builder", "--cpus", "2")

	c.OK("create", "trusted", "--from", "template", "--with-secrets")
	wantStoredValue(t, c.Dir, "trusted", "KEY", "mine for [a.test]")
	c.OK("create", "own", "--from", "template", secretFlag(c, "name=KEY,host=b.test,header=X-Key", "yours"))
	wantStoredValue(t, c.Dir, "own", "KEY", "yours for [b.test]")
	if got := c.OK("info", "own", "--json"); !strings.Contains(got, `"headers":["X-Key"]`) || strings.Contains(got, "yours") {
		t.Errorf("info gave %s", got)
	}
	c.Run("create", "bad", "--with-secrets").WantFailure(t, 125, "needs --from")
	c.Run("update", "plain", "--with-secrets").WantFailure(t, 125, "only a new session")
}

func TestCLIMCPRevokesWhatEarlierFlagsAllowed(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	wantPolicy := func(name, want string) {
		t.Helper()
		info := rig.CLIJSON[struct {
			Allow   []string
			Secrets []struct {
				Name  string
				Hosts []string
			}
			ConnectTo map[string]string `json:"connect_to"`
			OnIdle    string            `json:"on_idle"`
		}](c, "info", name, "--json")
		slices.Sort(info.Allow)
		if got := fmt.Sprint(info); got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
	c.OK("create", "dev", "--disk", "256M", "--allow", "own.test", "--connect-to", "own.test:443=127.0.0.1:1", secretFlag(c, "name=OWN,host=own.test", "own"))
	runMCP(c, "dev", "--allow", "own.test", "--allow", "line.test", "--allow", "later.test", secretFlag(c, "name=LINE,host=line.test", "line"),
		"--connect-to", "own.test:443=127.0.0.1:2", "--connect-to", "line.test:443=127.0.0.1:3").Want(t, rig.CLIResult{})
	wantPolicy("dev", "{[later.test line.test own.test] [{OWN [own.test]} {LINE [line.test]}] map[line.test:443:127.0.0.1:3 own.test:443:127.0.0.1:2] sleep}")
	c.OK("update", "dev", "--allow", "later.test")
	runMCP(c, "dev").Want(t, rig.CLIResult{})
	wantPolicy("dev", "{[later.test own.test] [{OWN [own.test]}] map[own.test:443:127.0.0.1:1] sleep}")
	wantStoredValue(t, c.Dir, "dev", "LINE", "")

	runMCP(c, "made", "--disk", "256M", "--allow", "line.test").Want(t, rig.CLIResult{})
	wantPolicy("made", "{[line.test] [] map[] pause}")
	elsewhere := c
	elsewhere.Env = append(slices.Clone(c.Env), "WAXVM_DIR=")
	runMCP(elsewhere, "made", "--dir", "~/"+filepath.Base(c.Dir), "--jail", "off").Want(t, rig.CLIResult{})
	wantPolicy("made", "{[] [] map[] pause}")
	runMCP(c, "made", "--jail", "maybe").WantFailure(t, 125, "required or off")
}

func TestCLIForwardPassesResetsOn(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	c.OK("create", "dev")
	server := c.Start(c.Command("exec", "dev", "python3", "-uc", resetPeer+`
server = socket.create_server(("127.0.0.1", 7000))
print("listening")
for serve in send_half, lambda conn: print(read_to_end(conn).decode()):
    conn = server.accept()[0]
    conn.recv(1)
    conn.sendall(b"!")
    serve(conn)`))
	server.AwaitLine("listening")
	forward := rig.StartStoppable(c, "forward", "dev", "0:7000")
	address, _ := forward.Out.ReadString('\n')
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", strings.TrimSpace(address))
		rig.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprint(conn, "?")
		rig.WantNext(t, conn, "!")
		return conn
	}
	if got := readToEnd(dial()); got != "half reset" {
		t.Errorf("the client heard %q", got)
	}
	sendHalf(dial())
	server.Finish().Want(t, rig.CLIResult{Stdout: "half reset\n"})
	rig.Must(t, forward.Process.Signal(os.Interrupt))
	forward.Finish().Want(t, rig.CLIResult{})
}
