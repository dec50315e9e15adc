//go:build linux && fleet

package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// newProject creates a project, and returns a client of each node with a key to that project.
func (f *testFleet) newProject(name string, limits host.Limits) (clients []*host.Host) {
	f.t.Helper()
	rig.Must(f.t, f.nodes[len(f.nodes)-1].CreateProject(rig.Context(f.t), name, limits))
	key := f.newKey(name)
	for _, n := range f.nodes {
		clients = append(clients, n.client(key))
	}
	return clients
}

func TestKeysAndProjectsHoldOnEveryNode(t *testing.T) {
	f := startFleet(t, 3)
	ctx := rig.Context(t)
	clients := f.newProject("p", host.Limits{})
	rig.Create(t, f.nodes[0].Host, "others", smallSpec)
	s := rig.Create(t, clients[0], "own", smallSpec)
	rig.Must(t, s.Wake(ctx))
	var calls []*host.Cmd
	for _, client := range clients {
		rig.WantKind(t, rig.ErrOf(client.Session(ctx, "others")), fs.ErrNotExist)
		cmd := rig.Script(t, rig.Session(t, client, "own"), "echo started; sleep 1000")
		rig.WantNext(t, rig.StartReading(t, cmd), "started\n")
		calls = append(calls, cmd)
	}

	keys, err := f.nodes[1].Keys(ctx)
	rig.Must(t, err)
	rig.Must(t, f.nodes[1].RemoveKey(ctx, keys[0].Name))
	for i, client := range clients {
		rig.WantKind(t, rig.ErrOf(client.List(ctx)), host.ErrUnauthenticated)
		rig.WantKind(t, calls[i].Wait(), host.ErrUnauthenticated)
	}
	rig.WantKind(t, f.nodes[2].RemoveProject(ctx, "p"), host.ErrLocked, "1 sessions")
	inProject, err := f.nodes[1].InProject(ctx, "p")
	rig.Must(t, err)
	rig.Must(t, errors.Join(inProject.Remove(ctx, "own"), f.nodes[2].RemoveProject(ctx, "p")))
	rig.WantKind(t, rig.ErrOf(f.nodes[0].InProject(ctx, "p")), fs.ErrNotExist)
}

func TestQuotasAreForAllNodesTogether(t *testing.T) {
	f := startFleet(t, 3)
	ctx := rig.Context(t)
	const limit = 4
	clients := f.newProject("p", host.Limits{Sessions: limit, Memory: rig.MinMemory})
	var (
		creating sync.WaitGroup
		created  atomic.Int32
	)
	for i := range 3 * limit {
		creating.Go(func() {
			if _, err := clients[i%3].Create(ctx, fmt.Sprint("s", i), smallSpec); err == nil {
				created.Add(1)
			} else if !errors.Is(err, host.ErrExhausted) {
				t.Error(err)
			}
		})
	}
	creating.Wait()
	all, err := clients[0].List(ctx)
	if err != nil || len(all) != limit || created.Load() != limit {
		t.Fatalf("%d creates succeeded, and %d sessions exist (%v); want %d", created.Load(), len(all), err, limit)
	}
	rig.Must(t, clients[1].Remove(ctx, all[0].Name))
	second := rig.Create(t, clients[2], "second", smallSpec)

	first := rig.Session(t, clients[0], all[1].Name)
	busy := rig.Script(t, first, "echo started; sleep 1000")
	rig.WantNext(t, rig.StartReading(t, busy), "started\n")
	firstNode := rig.Info(t, first).Node
	soon, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	rig.WantKind(t, second.Wake(soon), host.ErrNoCapacity, "the project has all its memory in use")
	rig.KillCall(t, busy)
	rig.Must(t, second.Wake(ctx))
	rig.WantState(t, first, host.Asleep)
	if rig.Info(t, second).Node == firstNode {
		t.Errorf("both sessions were on node %s, so no other node had to evict one", firstNode)
	}
}

func TestPreviewThroughEveryNode(t *testing.T) {
	f := startFleet(t, 3)
	ctx := rig.Context(t)
	s := rig.Create(t, f.nodes[0].Host, "s", smallSpec)
	rig.StartCounter(t, s)
	preview, err := s.Preview(ctx, 8000, host.PreviewOptions{})
	rig.Must(t, err)
	address, _, _ := strings.Cut(preview.URL, "?")
	for i, n := range f.nodes {
		rig.Must(t, s.Pause(ctx))
		if status, body := n.visit(address, preview.Token); status != http.StatusOK || body != fmt.Sprint(i+1) {
			t.Errorf("node %s answers %d %q", n.Name, status, body)
		}
	}
	rig.Must(t, f.nodes[1].session("s").RevokePreview(ctx, 8000))
	for _, n := range f.nodes {
		if status, body := n.visit(address, preview.Token); status/100 != 4 {
			t.Errorf("after the revocation, node %s answers %d %q", n.Name, status, body)
		}
	}
}

// visit gets a preview's address from this node.
func (n *node) visit(address, token string) (status int, body string) {
	n.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(n.caPEM())
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, strings.TrimPrefix(n.URL, "https://"))
		},
	}}
	request, err := http.NewRequestWithContext(rig.Context(n.t), http.MethodGet, address, nil)
	rig.Must(n.t, err)
	request.Header.Set("Waxvm-Preview-Token", token)
	response, err := client.Do(request)
	rig.Must(n.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Must(n.t, err)
	return response.StatusCode, string(text)
}
