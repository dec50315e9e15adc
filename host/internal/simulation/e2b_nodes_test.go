//go:build linux

package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/e2b"
	"github.com/waxvm/waxvm/host/internal/memnet"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// These scenarios put two servers of E2B's API in front of one host. They share only what a fleet's nodes do.

// e2bNodes serve each request on the next of two nodes. The first node keeps every subject.
type e2bNodes struct {
	*front
	servers [2]*e2b.Server
	locks   cond.KeyedLock
	keeper  *memnet.Listener

	mu             sync.Mutex
	next           int
	relayed        []http.Header
	lookups, lists int
}

// An e2bNode is one node's [e2b.Fleet].
type e2bNode struct {
	*e2bNodes
	isKeeper bool
	workDir  string
}

func (n *e2bNodes) Lock(ctx context.Context, name string) (func(), error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	unlock, err := n.locks.Lock(ctx, name)
	if err != nil {
		return nil, errkind.Unreachable.Errorf("another node has the lock")
	}
	return unlock, nil
}
func (e2bNode) Replace(path string, data []byte) error { return durable.Replace(path, data) }
func (e2bNode) RemoveAll(path string) error            { return os.RemoveAll(path) }
func (n e2bNode) WorkDir() string                      { return n.workDir }

func (n *e2bNodes) count(counter *int, change int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	*counter += change
	return *counter
}

func (n *e2bNodes) Previewed(context.Context) (ids []string, _ error) {
	n.count(&n.lists, 1)
	files, err := filepath.Glob(n.path("previews/*.json"))
	for _, file := range files {
		ids = append(ids, strings.TrimSuffix(filepath.Base(file), ".json"))
	}
	return ids, err
}

func (n *e2bNodes) FindPreviewed(_ context.Context, id string) (project, name string, err error) {
	n.count(&n.lookups, 1)
	var record state.Previews
	if text, missing := os.ReadFile(n.path("previews/" + id + ".json")); missing == nil {
		err = json.Unmarshal(text, &record)
	}
	return record.Project, record.Session, err
}

func (n e2bNode) DialKeeper(ctx context.Context, _ string) (net.Conn, error) {
	if n.isKeeper {
		return nil, nil
	}
	return n.keeper.Dial(ctx)
}

func withE2BNodes(t *testing.T, test func(*testing.T, *e2bNodes)) {
	withFront(t, func(t *testing.T, f *front) {
		n := &e2bNodes{front: f, keeper: memnet.Listen()}
		for i := range n.servers {
			server, err := e2b.New(f.client, previewURL, f.path(""), e2bNode{n, i == 0, t.TempDir()})
			must(t, err)
			defer server.Close()
			n.servers[i] = server
		}
		peers := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n.mu.Lock()
			n.relayed = append(n.relayed, r.Header)
			n.mu.Unlock()
			n.servers[0].ServePeer(w, r)
		})}
		go func() { _ = peers.Serve(n.keeper) }()
		defer peers.Close()
		f.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { n.servers[n.count(&n.next, 1)%2].ServeHTTP(w, r) })
		test(t, n)
	})
}

func TestE2BNodesFindEachOthersSandboxesWithoutAList(t *testing.T) {
	withE2BNodes(t, func(t *testing.T, n *e2bNodes) {
		b := n.createSandbox(`, "timeout": 86400`)
		for range 4 {
			n.wantHealth(b, http.StatusNoContent)
		}
		wantEqual(t, "the lookups of a sandbox", n.count(&n.lookups, 0), 1)
		n.wantHealth(sandbox{SandboxID: state.NewID(), EnvdAccessToken: b.EnvdAccessToken}, http.StatusBadGateway)
		wantEqual(t, "the lookups with an unknown ID's", n.count(&n.lookups, 0), 2)
		wantEqual(t, "the lists", n.count(&n.lists, 0), 0)

		origin, token := n.preview(n.createIn(n.owner, "e2b-but-no-sandbox", host.Spec{}), 8000, host.PreviewOptions{})
		n.wantStatus("another session's preview", http.StatusOK, origin, "Waxvm-Preview-Token: "+token)

		n.call(http.StatusNoContent, "DELETE /sandboxes/"+b.SandboxID, "")
		for range 2 {
			n.wantHealth(b, http.StatusBadGateway)
		}
		time.Sleep(time.Hour)
		for range 2 { // a node that has forgotten the sandbox leaves its name to the previews
			n.wantStatus("the name of a sandbox that has gone", http.StatusForbidden, b.url(49983, "/health"))
		}
	})
}

func TestE2BNodesFindASignedURLsSandboxAndRationTheirLists(t *testing.T) {
	withE2BNodes(t, func(t *testing.T, n *e2bNodes) {
		const admitted, plain = http.StatusNotFound, "http://127.0.0.1/files?" // the guest has no files
		expiry := time.Now().Add(time.Hour)
		for range 2 {
			query := n.createSandbox("").signedQuery("read", "/a", expiry)
			for range 4 {
				n.wantStatus("a URL without a name", admitted, plain+query)
			}
		}
		wantEqual(t, "the lists, one for each node and sandbox", n.count(&n.lists, 0), 4)
		lookups, began := n.count(&n.lookups, 0), time.Now()
		for range 40 {
			n.wantStatus("a wrong signature", http.StatusUnauthorized, plain+sandbox{}.signedQuery("read", "/a", expiry))
		}
		if lists, limit := n.count(&n.lists, 0)-4, 2*(5+int(time.Since(began).Seconds())); lists > limit || n.count(&n.lookups, 0) > lookups {
			t.Errorf("wrong signatures caused %d lists in %v, and %d lookups", lists, time.Since(began), n.count(&n.lookups, 0)-lookups)
		}
	})
}

func TestE2BNodesFindACopyThatWasNeverLaunched(t *testing.T) {
	withE2BNodes(t, func(t *testing.T, n *e2bNodes) {
		copies, err := n.sessionOf(n.createSandbox("")).Fork(t.Context(), host.SnapshotOptions{}, "e2b-copy")
		must(t, err)
		id := n.info(copies[0]).ID
		if list := n.call(http.StatusOK, "GET /v2/sandboxes?state=paused", ""); !strings.Contains(list, id) {
			t.Errorf("the list lacks the copy: %s", list)
		}
		n.call(http.StatusNoContent, "DELETE /sandboxes/"+id, "")
	})
}

func TestE2BNodesResumeASandboxOnce(t *testing.T) {
	withE2BNodes(t, func(t *testing.T, n *e2bNodes) {
		b := n.createSandbox("")
		n.call(http.StatusNoContent, "POST /sandboxes/"+b.SandboxID+"/pause", "")
		var statuses [2]int
		var connecting sync.WaitGroup
		for i := range statuses {
			connecting.Go(func() {
				statuses[i] = n.send(http.MethodPost, "http://127.0.0.1/sandboxes/"+b.SandboxID+"/connect", `{"timeout": 3600}`, "X-Api-Key: "+n.key).Code
			})
		}
		connecting.Wait()
		wantEqual(t, "the sum of the statuses", statuses[0]+statuses[1], http.StatusOK+http.StatusCreated)

		unlock, err := n.Lock(t.Context(), "sandbox "+b.SandboxID) // as a third node would
		must(t, err)
		n.call(http.StatusServiceUnavailable, "POST /sandboxes/"+b.SandboxID+"/pause", "")
		connecting.Go(func() { n.call(http.StatusNoContent, "POST /sandboxes/"+b.SandboxID+"/pause", "") })
		time.Sleep(time.Minute)
		n.wantSandboxState(b, "running")
		unlock()
		connecting.Wait()
		n.wantSandboxState(b, "paused")
	})
}

func TestE2BNodesRelayABuildWithoutItsKey(t *testing.T) {
	withE2BNodes(t, func(t *testing.T, n *e2bNodes) {
		build := n.requestBuild("app")
		for range 2 {
			n.call(http.StatusOK, "GET "+build+"/status", "", "Authorization: Bearer "+n.key)
		}
		for range 3 { // so that each node gets an upload
			offer := n.offerUpload()
			wantEqual(t, "the status of an upload", n.send(http.MethodPut, offer.URL, "a tar").Code, http.StatusOK)
			wantEqual(t, "whether the upload is present", n.offerUpload().Present, true)
		}
		synctest.Wait()
		if seen := fmt.Sprint(n.relayed); len(n.relayed) != 6 || strings.Contains(seen, n.key) {
			t.Errorf("the keeper got %d requests, want 6 without a key: %s", len(n.relayed), seen)
		}

		hash, err := protocol.HashKey(n.key)
		must(t, err)
		wantEqual(t, "the hash that was relayed", n.relayed[0].Get("Waxvm-Key-Hash"), hash)
		for range 2 {
			n.wantStatus("a client that shows a key's hash", http.StatusUnauthorized, "http://127.0.0.1"+build+"/status", "Waxvm-Key-Hash: "+hash)
		}
	})
}

func TestE2BNodesSeeEachOthersTags(t *testing.T) {
	withE2BNodes(t, func(t *testing.T, n *e2bNodes) {
		n.storeBuilds()
		n.wantCPUs("app:v1", 2)
		n.wantCPUs("app", 1)
		var tagging sync.WaitGroup
		for i := range 10 {
			tagging.Go(func() {
				n.call(http.StatusCreated, "POST /templates/tags", fmt.Sprintf(`{"target": "app", "tags": ["t%d"]}`, i))
			})
		}
		tagging.Wait()
		for range 2 {
			wantEqual(t, "the number of tags", strings.Count(n.call(http.StatusOK, "GET /templates/app/tags", ""), `"tag"`), 12)
		}
	})
}
