//go:build linux && fleet

package fleet

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func startE2B(t *testing.T) (*testFleet, *e2bClient) {
	f := startFleet(t, 3)
	return f, newE2BClient(f, "default")
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("got %s, want %s in it", got, part)
		}
	}
}

// sessionOf returns a sandbox's session, through a node.
func (n *node) sessionOf(b e2bSandbox) *host.Session {
	n.t.Helper()
	all, err := n.List(rig.Context(n.t))
	rig.Must(n.t, err)
	return n.session(all[slices.IndexFunc(all, func(info host.Info) bool { return info.ID == b.SandboxID })].Name)
}

// createWatcher returns the message that names a new watcher of /tmp.
func (b e2bSandbox) createWatcher() string {
	b.t.Helper()
	return b.rpc(http.StatusOK, "filesystem.Filesystem/CreateWatcher", `{"path": "/tmp"}`)
}

func (b e2bSandbox) write(path, text string) {
	b.t.Helper()
	b.envd(http.StatusOK, "POST /files?path="+path, "application/octet-stream", text)
}

func (b e2bSandbox) awaitEvent(watcher, name string) {
	b.t.Helper()
	rig.PollUntil(b.t, "the watcher has seen "+name, func() bool {
		return strings.Contains(b.rpc(http.StatusOK, "filesystem.Filesystem/GetWatcherEvents", watcher), `"`+name+`"`)
	})
}

func TestE2BThroughEveryNode(t *testing.T) {
	f, c := startE2B(t)
	b := c.create("tools")
	path := "/sandboxes/" + b.SandboxID

	t.Log("commands")
	waiting, doomed := b.start(`read -r word; echo "got $word"`), b.start("exec sleep 1000")
	for range f.nodes {
		wantText(t, b.rpc(http.StatusOK, "process.Process/List", "{}"), "read -r word", "sleep 1000")
	}
	b.rpc(http.StatusOK, "process.Process/SendSignal", `{"signal": "SIGNAL_SIGKILL", `+doomed.selector+"}")
	_, status := doomed.wait()
	wantText(t, status, "killed")

	t.Log("files and watches")
	watcher, watch := b.createWatcher(), b.stream("filesystem.Filesystem/WatchDir", `{"path": "/tmp"}`)
	wantText(t, watch(), "start")
	b.write("/tmp/page", "hello")
	for event := ""; !strings.Contains(event, `"page"`); {
		event = watch()
	}
	b.awaitEvent(watcher, "page")
	signature := sha256.Sum256([]byte("/tmp/page:read::" + b.EnvdAccessToken))
	signed := "/files?" + url.Values{"path": {"/tmp/page"}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(signature[:])}}.Encode()
	for range f.nodes { // each round makes four requests to three nodes, so every node gets every kind
		b.rpc(http.StatusOK, "filesystem.Filesystem/GetWatcherEvents", watcher)
		wantText(t, b.envd(http.StatusOK, "GET /files?path=/tmp/page", "", ""), "hello")
		wantText(t, c.want(http.StatusOK, http.MethodGet, b.url(49983, signed), ""), "hello")
		wantText(t, c.want(http.StatusOK, http.MethodGet, "https://"+e2bDomain+signed, ""), "hello")
	}
	b.rpc(http.StatusOK, "filesystem.Filesystem/RemoveWatcher", watcher)
	b.rpc(http.StatusNotFound, "filesystem.Filesystem/GetWatcherEvents", watcher)

	t.Log("a port")
	server := b.start("cd /tmp; python3 -u -m http.server 8000 2>/dev/null")
	server.next() // it says that it serves
	for range f.nodes {
		wantText(t, c.want(http.StatusOK, http.MethodGet, b.url(8000, "/page"), "", "E2b-Traffic-Access-Token", b.TrafficAccessToken), "hello")
		c.want(http.StatusForbidden, http.MethodGet, b.url(8000, "/page"), "")
	}

	t.Log("metrics")
	type sample struct{ Timestamp string }
	first := decodeJSON[[]sample](t, c.api(http.StatusOK, "GET "+path+"/metrics", ""))[0]
	for range f.nodes {
		if got := decodeJSON[[]sample](t, c.api(http.StatusOK, "GET "+path+"/metrics", "")); got[0] != first {
			t.Errorf("the samples are %v, want them to start with %v", got, first)
		}
	}

	t.Log("a pause")
	c.api(http.StatusNoContent, "POST "+path+"/pause", "")
	for range f.nodes {
		wantText(t, c.api(http.StatusOK, "GET /v2/sandboxes?state=paused", ""), b.SandboxID)
		b.envd(http.StatusBadGateway, "GET /health", "", "")
	}
	c.api(http.StatusCreated, "POST "+path+"/connect", `{"timeout": 3600}`)
	b.rpc(http.StatusOK, "process.Process/SendInput", `{"input": {"stdin": "aXQK"}, `+waiting.selector+"}")
	for range f.nodes {
		b.connect(waiting).wantOutput("got it\n")
	}

	t.Log("a snapshot, a kill and a timeout")
	c.api(http.StatusCreated, "POST "+path+"/snapshots", `{"name": "saved"}`)
	wantText(t, c.api(http.StatusOK, "GET /snapshots", ""), "saved")
	c.api(http.StatusNoContent, "DELETE "+path, "")
	for range f.nodes {
		c.api(http.StatusNotFound, "GET "+path, "")
		b.envd(http.StatusBadGateway, "GET /health", "", "")
	}
	copied := c.create("saved")
	copied.start("cat /tmp/page").wantOutput("hello")
	c.api(http.StatusNoContent, "POST /sandboxes/"+copied.SandboxID+"/timeout", `{"timeout": 1}`)
	rig.PollUntil(t, "the sandbox has been removed at its timeout", func() bool {
		left, err := f.nodes[0].List(rig.Context(t))
		return err == nil && len(left) == 0
	})
	wantText(t, c.api(http.StatusOK, "GET /v2/sandboxes", ""), "[]")
}

func TestE2BSandboxOutlastsItsNodes(t *testing.T) {
	f, c := startE2B(t)
	c.turn.Store(-1) // so that the first node makes the sandbox, and keeps its watchers
	b := c.create("tools")
	c.turn.Store(-1)
	watcher := b.createWatcher()
	b.write("/kept", "hello")

	maker := f.nodes[0]
	owner := f.owner(maker.sessionOf(b))
	maker.kill()
	b.rpc(http.StatusNotFound, "filesystem.Filesystem/GetWatcherEvents", watcher)
	b.start("cat /kept").wantOutput("hello")

	maker.start() // it now knows nothing of the sandbox
	if owner != maker {
		owner.kill()
	}
	for range f.nodes {
		b.start("cat /kept").wantOutput("hello")
	}
	watcher = b.createWatcher()
	b.write("/tmp/new", "")
	b.awaitEvent(watcher, "new")
	c.api(http.StatusNoContent, "DELETE /sandboxes/"+b.SandboxID, "")
}

// This suite has no network with which to make the builder's image. So a build ends at its base, once it has had its uploads.
func TestE2BBuildsStayWithOneNode(t *testing.T) {
	f, c := startE2B(t)
	hash := strings.Repeat("ab", 32)
	type offer struct {
		Present bool
		URL     string
	}
	offerUpload := func() offer {
		return decodeJSON[offer](t, c.api(http.StatusCreated, "GET /templates/app/files/"+hash, ""))
	}
	requestBuild := func() string {
		return "/templates/app/builds/" + decodeJSON[struct{ BuildID string }](t, c.api(http.StatusAccepted, "POST /v3/templates", `{"name": "app"}`)).BuildID
	}
	finish := func(build string) {
		c.api(http.StatusAccepted, "POST /v2"+build, fmt.Sprintf(`{"fromTemplate": "missing", "steps": [{"type": "COPY", "args": ["a", "b"], "filesHash": %q}]}`, hash))
		rig.PollUntil(t, "the build has ended", func() bool {
			return !strings.Contains(c.api(http.StatusOK, "GET "+build+"/status", ""), `"building"`)
		})
		for range f.nodes {
			wantText(t, c.api(http.StatusOK, "GET "+build+"/status", ""), `"error"`, `the template \"missing\" was not found`)
		}
	}
	upload := func() { c.want(http.StatusOK, http.MethodPut, offerUpload().URL, strings.Repeat("x", 8<<20)) }

	c.turn.Store(-1) // so that the first node keeps the project's builds
	build := requestBuild()
	upload()
	f.nodes[1].drain()
	f.nodes[1].start()
	f.addNode().start()
	for range f.nodes {
		if !offerUpload().Present {
			t.Error("the upload has gone, though only other nodes have come and gone")
		}
	}
	f.nodes[0].signalAll(syscall.SIGSTOP)
	c.turn.Store(0)
	wantText(t, c.api(http.StatusServiceUnavailable, "GET "+build+"/status", ""), "the node a ")
	f.nodes[0].signalAll(syscall.SIGCONT)
	finish(build)

	build = requestBuild()
	f.nodes[0].kill()
	c.api(http.StatusNotFound, "GET "+build+"/status", "")
	if offerUpload().Present {
		t.Error("a dead node's upload is on offer")
	}
	upload()
	finish(requestBuild())
}

func TestE2BTagsFromEveryNodeAtOnce(t *testing.T) {
	f, c := startE2B(t)
	const build, count = "00000000-0000-4000-8000-000000000001", 30
	source := rig.Create(t, f.nodes[0].Host, "source", smallSpec)
	rig.Must(t, source.Snapshot(rig.Context(t), "e2b-build-"+build, host.SnapshotOptions{}))
	stored := `{"format": 1, "tags": [{"template": "app", "tag": "default", "build": "` + build + `"}]}`
	rig.Must(t, os.WriteFile(filepath.Join(f.volume, "e2b/templates/default.json"), []byte(stored), 0o600))
	wantTags := func(want int) {
		t.Helper()
		for range f.nodes {
			if got := decodeJSON[[]any](t, c.api(http.StatusOK, "GET /templates/app/tags", "")); len(got) != want {
				t.Errorf("a node has %d tags, want %d", len(got), want)
			}
		}
	}
	wantTags(1)
	rig.RunConcurrently(t, count, count, func() {
		status, body := c.send(http.MethodPost, "https://"+e2bDomain+"/templates/tags", fmt.Sprintf(`{"target": "app", "tags": ["t%d"]}`, rig.UniqueNumber()), "X-Api-Key", c.key)
		if text, _ := io.ReadAll(body); status != http.StatusCreated {
			t.Errorf("a new tag got %d: %s", status, text)
		}
	})
	wantTags(1 + count)
	c.api(http.StatusNoContent, "DELETE /templates/app", "")
	for range f.nodes {
		c.api(http.StatusNotFound, "GET /templates/aliases/app", "")
	}
}
