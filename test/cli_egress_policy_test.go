//go:build linux

package test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
)

// secretFlag returns a --secret whose value is in a new file.
func (c sessionCLI) secretFlag(fields, value string) string {
	file := filepath.Join(c.t.TempDir(), "value")
	must(c.t, os.WriteFile(file, []byte(value), 0o600))
	return "--secret=" + fields + ",from-file=" + file
}

// mcp runs a server whose agent hangs up at once.
func (c sessionCLI) mcp(args ...string) cliResult {
	p := c.start(c.command(append([]string{"mcp"}, args...)...))
	p.stdin.Close()
	return p.wait()
}

func TestCLITemplates(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	addImage(t, c.dir, "app", fixture.Files{"version": []byte("1")})
	c.ok("create", "builder", "--image", "app", "--disk", "256M", "--allow", "*.test", c.secretFlag("name=KEY,host=a.test", "mine"))
	c.ok("snapshot", "create", "builder", "template")
	defer c.ok("snapshot", "rm", "template")

	c.run("create", "plain", "--from", "template").expectFailure(t, 0, "the secret KEY has no value here")
	wantStoredValue(t, c.dir, "plain", "KEY", "")
	c.ok("update", "builder", "--image", "app")
	addImage(t, c.dir, "app", fixture.Files{"version": []byte("2")})
	c.run("update", "builder", "--image", "app").expectFailure(t, 125, "has been rebuilt")
	c.run("create", "new", "--from", "template", "--image", "app").expectFailure(t, 125, "has been rebuilt")
	c.mcp("builder", "--image", "app").expectFailure(t, 0, "keeps its image")
	c.ok("update", "builder", "--cpus", "2")

	c.ok("create", "trusted", "--from", "template", "--with-secrets")
	wantStoredValue(t, c.dir, "trusted", "KEY", "mine for [a.test]")
	c.ok("create", "own", "--from", "template", c.secretFlag("name=KEY,host=b.test,header=X-Key", "yours"))
	wantStoredValue(t, c.dir, "own", "KEY", "yours for [b.test]")
	if got := c.ok("info", "own", "--json"); !strings.Contains(got, `"headers":["X-Key"]`) || strings.Contains(got, "yours") {
		t.Errorf("info gave %s", got)
	}
	c.run("create", "bad", "--with-secrets").expectFailure(t, 125, "needs --from")
	c.run("update", "plain", "--with-secrets").expectFailure(t, 125, "only a new session")
}

func TestCLIMCPLineTakesBackItsAccess(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	wantPolicy := func(name, want string) {
		t.Helper()
		info := cliJSON[struct {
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
	c.ok("create", "dev", "--disk", "256M", "--allow", "own.test", "--connect-to", "own.test:443=127.0.0.1:1", c.secretFlag("name=OWN,host=own.test", "own"))
	c.mcp("dev", "--allow", "own.test", "--allow", "line.test", "--allow", "later.test", c.secretFlag("name=LINE,host=line.test", "line"),
		"--connect-to", "own.test:443=127.0.0.1:2", "--connect-to", "line.test:443=127.0.0.1:3").expect(t, cliResult{})
	wantPolicy("dev", "{[later.test line.test own.test] [{OWN [own.test]} {LINE [line.test]}] map[line.test:443:127.0.0.1:3 own.test:443:127.0.0.1:2] sleep}")
	c.ok("update", "dev", "--allow", "later.test")
	c.mcp("dev").expect(t, cliResult{})
	wantPolicy("dev", "{[later.test own.test] [{OWN [own.test]}] map[own.test:443:127.0.0.1:1] sleep}")
	wantStoredValue(t, c.dir, "dev", "LINE", "")

	c.mcp("made", "--disk", "256M", "--allow", "line.test").expect(t, cliResult{})
	wantPolicy("made", "{[line.test] [] map[] pause}")
	elsewhere := c
	elsewhere.env = append(slices.Clone(c.env), "WAXVM_DIR=")
	elsewhere.mcp("made", "--dir", "~/"+filepath.Base(c.dir), "--jail", "off").expect(t, cliResult{})
	wantPolicy("made", "{[] [] map[] pause}")
	c.mcp("made", "--jail", "maybe").expectFailure(t, 125, "required or off")
}

func TestCLIForwardPassesResetsOn(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	c.ok("create", "dev")
	server := c.start(c.command("exec", "dev", "python3", "-uc", resetPeer+`
server = socket.create_server(("127.0.0.1", 7000))
print("listening")
for serve in send_half, lambda conn: print(hear(conn).decode()):
    conn = server.accept()[0]
    conn.recv(1)
    conn.sendall(b"!")
    serve(conn)`))
	server.awaitLine("listening")
	forward := startStoppable(c.cli, "forward", "dev", "0:7000")
	address, _ := forward.stdout.ReadString('\n')
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", strings.TrimSpace(address))
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprint(conn, "?")
		wantNext(t, conn, "!")
		return conn
	}
	if got := hear(dial()); got != "half reset" {
		t.Errorf("the client heard %q", got)
	}
	sendHalf(dial())
	server.wait().expect(t, cliResult{stdout: "half reset\n"})
	must(t, forward.Process.Signal(os.Interrupt))
	forward.wait().expect(t, cliResult{})
}
