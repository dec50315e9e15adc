//go:build linux

package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/fleet/volume"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// keepers choose one node for each subject whose state can only be in one process's memory, such as a build in progress.
//
// A subject's hash picks one of 256 directories, which a node owns as it would a session's. The first node that needs
// a directory takes it, and has it until that node leaves or loses its locks. So no two nodes keep one subject,
// and no subject moves when a node joins or the API server is away.
type keepers struct {
	volume        *volume.Volume
	dir           string
	self          state.Node
	dial          func(ctx context.Context, address string) (net.Conn, error)
	waitForVolume func(context.Context) error

	taking cond.KeyedLock // by directory

	mu       sync.Mutex
	releases map[string]func() // by directory, for those that this node owns
	isClosed bool
}

// DialKeeper connects to the node that keeps a subject. If that is this node, the connection is nil.
func (k *keepers) DialKeeper(ctx context.Context, subject string) (net.Conn, error) {
	dir := filepath.Join(k.dir, fmt.Sprintf("%02x", sha256.Sum256([]byte(subject))[0]))
	for began := time.Now(); ; {
		if err := k.waitForVolume(ctx); err != nil {
			return nil, err
		}
		keeper, err := k.keeperOf(ctx, dir)
		if err != nil || keeper.ID == k.self.ID {
			return nil, err
		}
		// The same address is that of an earlier daemon in this one's place, whose locks the volume has yet to free.
		if keeper.Address != "" && keeper.Address != k.self.Address {
			dialing, cancel := context.WithTimeout(ctx, connectTimeout)
			conn, err := k.dial(dialing, keeper.Address)
			cancel()
			if err == nil {
				return conn, nil
			}
		}
		// Nothing announces that a lock has been freed.
		if time.Since(began) >= patience || !cond.Sleep(ctx, min(2*time.Millisecond+time.Since(began)/4, time.Second/2)) {
			return nil, errkind.Unreachable.Errorf(
				"the node %.80s serves such requests, and does not answer; another takes over once that node exits or loses its locks on the volume", keeper.Name)
		}
	}
}

// keeperOf returns the owner of a directory, after taking the directory if it has none.
// The result is zero while another node is taking it.
func (k *keepers) keeperOf(ctx context.Context, dir string) (state.Node, error) {
	if k.owns(dir) {
		return k.self, nil
	}
	owner, err := k.volume.Owner(dir)
	if err != nil {
		return state.Node{}, err
	} else if owner != nil && owner.Node.ID != k.self.ID {
		return owner.Node, nil
	}
	if err = k.take(ctx, dir); errors.Is(err, state.ErrOwned) {
		return state.Node{}, nil
	}
	return k.self, err
}

func (k *keepers) owns(dir string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.releases[dir] != nil
}

func (k *keepers) take(ctx context.Context, dir string) error {
	unlock, err := k.taking.Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()
	if k.owns(dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	release, err := k.volume.Own(ctx, dir)
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isClosed {
		release()
		return errDraining
	}
	if k.releases == nil {
		k.releases = map[string]func(){}
	}
	k.releases[dir] = release
	return nil
}

// Close leaves this node's subjects to the others.
func (k *keepers) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, release := range k.releases {
		release()
	}
	k.releases, k.isClosed = nil, true
}
