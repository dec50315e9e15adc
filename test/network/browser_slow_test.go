//go:build linux && slow

package network

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// A browser is headless Chromium, driven by the DevTools protocol over a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	lastID   int
	events   []string // those that have come, and that no wait has taken yet
}

// startBrowser starts Chromium after the words in wrapper. It trusts the server's CA, as the guide has a user arrange.
func startBrowser(t *testing.T, s *server, wrapper []string) *browser {
	home := t.TempDir()
	database := filepath.Join(home, ".pki/nssdb")
	rig.Must(t, os.MkdirAll(database, 0o700))
	if said, err := exec.Command("certutil", "-d", "sql:"+database, "-A", "-t", "C,,", "-n", "waxvm", "-i", s.caFile).CombinedOutput(); err != nil {
		t.Fatalf("certutil: %v: %s", err, said)
	}
	theirCommands, commands, commandsErr := os.Pipe()
	replies, theirReplies, repliesErr := os.Pipe()
	rig.Must(t, errors.Join(commandsErr, repliesErr, replies.SetDeadline(time.Now().Add(rig.Timeout))))
	chromium := exec.Command(wrapper[0], wrapper[1:]...)
	chromium.Args = append(chromium.Args, "chromium", "--headless", "--no-sandbox", "--remote-debugging-pipe", "--disable-background-networking", "--user-data-dir="+home+"/profile")
	chromium.Env, chromium.ExtraFiles = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}, []*os.File{theirCommands, theirReplies}
	chromium.Stderr = new(strings.Builder) // so that Wait also waits for Chromium's other processes
	rig.Must(t, errors.Join(chromium.Start(), theirCommands.Close(), theirReplies.Close()))
	t.Cleanup(func() {
		commands.Close() // Chromium then exits
		_ = chromium.Wait()
		replies.Close()
	})
	return &browser{t: t, commands: commands, replies: bufio.NewReader(replies)}
}

type object = map[string]any

// call sends a command, to a tab unless session is empty, and decodes its result.
func (b *browser) call(session, method string, parameters object, result any) {
	b.t.Helper()
	b.lastID++
	command, _ := json.Marshal(object{"id": b.lastID, "sessionId": session, "method": method, "params": parameters})
	rig.Must(b.t, rig.ErrOf(b.commands.Write(append(command, 0))))
	for {
		text := b.read()
		var reply struct {
			ID            int
			Result, Error json.RawMessage
		}
		rig.Must(b.t, json.Unmarshal([]byte(text), &reply))
		if reply.ID != b.lastID {
			b.events = append(b.events, text)
			continue
		}
		if reply.Error != nil {
			b.t.Fatalf("%s: %s", method, reply.Error)
		}
		rig.Must(b.t, json.Unmarshal(reply.Result, result))
		return
	}
}

func (b *browser) read() string {
	b.t.Helper()
	text, err := b.replies.ReadString(0)
	if err != nil {
		b.t.Fatalf("Chromium: %v; its last events are %q", err, b.events)
	}
	return strings.TrimSuffix(text, "\x00")
}

// A tab is a page in the browser.
type tab struct {
	*browser
	session string
}

// open loads a page in a new tab. A private tab shares no cookies with the others.
func (b *browser) open(url string, private bool) tab {
	b.t.Helper()
	var found struct{ BrowserContextID, TargetID, SessionID, ErrorText string }
	target := object{"url": "about:blank"}
	if private {
		b.call("", "Target.createBrowserContext", object{}, &found)
		target["browserContextId"] = found.BrowserContextID
	}
	b.call("", "Target.createTarget", target, &found)
	b.call("", "Target.attachToTarget", object{"targetId": found.TargetID, "flatten": true}, &found)
	page := tab{b, found.SessionID}
	b.call(page.session, "Runtime.enable", object{}, &found)
	b.call(page.session, "Page.navigate", object{"url": url}, &found)
	if found.ErrorText != "" {
		b.t.Fatalf("%s gave %s", url, found.ErrorText)
	}
	page.want(`document.readyState == "complete" || new Promise(done => addEventListener("load", () => done(true)))`, "true")
	return page
}

// awaitConsole waits until the page logs some text.
func (p tab) awaitConsole(text string) {
	p.t.Helper()
	for !slices.ContainsFunc(p.events, func(event string) bool { return strings.Contains(event, p.session) && strings.Contains(event, text) }) {
		p.events = append(p.events, p.read())
	}
}

// want checks the value of a JavaScript expression, which may be a promise.
func (p tab) want(expression, want string) {
	p.t.Helper()
	var got struct {
		Result struct{ Value, Description any }
	}
	p.call(p.session, "Runtime.evaluate", object{"expression": expression, "awaitPromise": true, "returnByValue": true}, &got)
	if fmt.Sprint(got.Result.Value) != want {
		p.t.Errorf("%s is %v, want %s", expression, got.Result, want)
	}
}
