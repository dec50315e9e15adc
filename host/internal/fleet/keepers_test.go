//go:build linux

package fleet

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host/internal/fleet/volume"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A connTo stands for a connection to the node with a name.
type connTo struct {
	net.Conn
	name string
}

func joinKeepers(t *testing.T, root, name string) *keepers {
	self := state.Node{ID: name, Name: name, Address: name}
	v, err := volume.Join(state.OS, root, t.TempDir(), self)
	if err != nil {
		t.Fatal(err)
	}
	k := &keepers{
		volume: v, dir: filepath.Join(root, "keepers"), self: self, waitForVolume: v.WaitUntilSafe,
		dial: func(_ context.Context, address string) (net.Conn, error) { return connTo{name: address}, nil },
	}
	t.Cleanup(v.Leave)
	t.Cleanup(k.Close)
	return k
}

func keeperName(t *testing.T, k *keepers) string {
	conn, err := k.DialKeeper(t.Context(), "subject")
	if err != nil {
		t.Error(err)
	}
	if conn == nil {
		return k.self.Name
	}
	return conn.(connTo).name
}

func TestRacingNodesAgreeOnAKeeper(t *testing.T) {
	root := t.TempDir()
	nodes := []*keepers{joinKeepers(t, root, "a"), joinKeepers(t, root, "b"), joinKeepers(t, root, "c")}
	var names [12]string
	var asking sync.WaitGroup
	for i := range names {
		asking.Go(func() { names[i] = keeperName(t, nodes[i%len(nodes)]) })
	}
	asking.Wait()
	newcomers := keeperName(t, joinKeepers(t, root, "d"))
	for _, name := range names {
		if name != newcomers {
			t.Fatalf("the nodes chose %q, and a new node %q", names, newcomers)
		}
	}
}

func TestAKeeperIsReplacedOnlyOnceItsLockIsFree(t *testing.T) {
	root := t.TempDir()
	a, b := joinKeepers(t, root, "a"), joinKeepers(t, root, "b")
	keeperName(t, a)
	b.dial = func(context.Context, string) (net.Conn, error) { return nil, errors.New("no answer") }
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := b.DialKeeper(ctx, "subject"); !errkind.Unreachable.Matches(err) {
		t.Errorf("a keeper that doesn't answer gave %v", err)
	}

	b.dial = func(context.Context, string) (net.Conn, error) {
		a.Close()
		return nil, errors.New("no answer")
	}
	if got := keeperName(t, b); got != "b" {
		t.Errorf("after a has left, the keeper is %s", got)
	}
	if got := keeperName(t, a); got != "b" {
		t.Errorf("a takes the keeper to be %s", got)
	}
}
