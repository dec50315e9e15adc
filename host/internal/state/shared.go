//go:build linux

package state

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A SharedFS is a volume whose state directory the other nodes of a fleet have open too. A Store that is given one keeps
// its locks and its unfinished work apart from theirs, and its VMs' sockets on this machine. Package fleet/volume implements it.
type SharedFS interface {
	FS

	// Lock is flock(2) on a path, for all the nodes. The path need not exist.
	Lock(ctx context.Context, path string, how int) (unlock func(), _ error)
	// WorkDir returns this node's own directory on the volume. It is deleted once the node has gone.
	WorkDir() string
	// LocalDir returns this node's own directory on this machine, which is deleted then too.
	LocalDir() string
	// Local returns the counterpart in LocalDir of a path on the volume. It returns any other path as it is.
	Local(path string) string
	// Confirm returns an error unless this node has kept every lock that it has taken so far.
	Confirm() error
	// WaitUntilSafe waits while the volume is silent, since other nodes may have taken this node's sessions meanwhile.
	WaitUntilSafe(ctx context.Context) error

	// Own makes this node the owner of a session's directory, until release is called. If another node is, the error is [ErrOwned].
	Own(ctx context.Context, dir string) (release func(), _ error)
	// Publish tells the other nodes which VM runs in a directory that this node owns. It fails if the node has lost the directory.
	Publish(dir string, vm *OwnersVM) error
	// Owner returns the owner of a session's directory, or nil if it has none.
	Owner(dir string) (*Owner, error)
}

// OwnerFile is the name of the file in a session's directory that the owner has locked. It holds an Owner.
const OwnerFile = "owner.json"

// ErrOwned is the error for a session that another node has. The client's next attempt is relayed to that node.
var ErrOwned = errkind.Interrupted.Errorf("another node has just taken the session; try again")

// A Node identifies one run of a fleet's daemon.
type Node struct {
	ID      string `json:"id"` // random
	Name    string `json:"name"`
	Address string `json:"address"` // where the other nodes reach it
}

// An Owner is the node that alone may change a session. Its Node is zero while it has yet to write its name.
type Owner struct {
	Node Node      `json:"node"`
	VM   *OwnersVM `json:"vm,omitempty"`
}

// An OwnersVM is what every node can know of a session's VM.
type OwnersVM struct {
	vmm.Info
	Boot  vmm.Boot `json:"boot"`
	PID   int      `json:"pid"`
	Crash string   `json:"crash,omitempty"` // how the VM before it crashed
}

// lockTimeout is how long a node waits for a lock that is held only briefly.
const lockTimeout = 30 * time.Second

var errLockTimeout = errkind.Unreachable.Errorf("another node has held a lock on the volume for %v, and may have been stopped; try again", lockTimeout)

func lockBriefly(shared SharedFS, path string, how int) (unlock func(), _ error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockTimeout, errLockTimeout)
	defer cancel()
	return shared.Lock(ctx, path, how)
}

// localPath returns where this machine keeps a file that no other node needs. Outside a fleet, that is the path itself.
func localPath(fsys FS, path string) string {
	if shared, ok := fsys.(SharedFS); ok {
		return shared.Local(path)
	}
	return path
}

// IsShared reports whether the store is a fleet's.
func (s *Store) IsShared() bool {
	_, ok := s.fs.(SharedFS)
	return ok
}

// LooksAtOnce returns how many sessions a caller should read concurrently. In a fleet, each look at a file waits for the volume's server.
func (s *Store) LooksAtOnce() int { return looksAtOnce(s.fs) }

func looksAtOnce(fsys FS) int {
	if _, ok := fsys.(SharedFS); ok {
		return 20
	}
	return 1
}

// LockShared keeps the other nodes from one of the store's files, for a short time. Outside a fleet it does nothing.
func (s *Store) LockShared(name string, how int) (unlock func(), _ error) {
	if shared, ok := s.fs.(SharedFS); ok {
		return lockBriefly(shared, filepath.Join(s.dir, name), how)
	}
	return func() {}, nil
}

// WaitUntilSafe is [SharedFS.WaitUntilSafe]. Outside a fleet it does nothing.
func (s *Store) WaitUntilSafe(ctx context.Context) error {
	if shared, ok := s.fs.(SharedFS); ok {
		return shared.WaitUntilSafe(ctx)
	}
	return nil
}

// Own is [SharedFS.Own]. Outside a fleet, the host owns every session already.
func (d Dir) Own(ctx context.Context) (release func(), _ error) {
	if shared, ok := d.fs.(SharedFS); ok {
		return shared.Own(ctx, d.path)
	}
	return func() {}, nil
}

// Publish is [SharedFS.Publish]. Outside a fleet it does nothing.
func (d Dir) Publish(vm *OwnersVM) error {
	if shared, ok := d.fs.(SharedFS); ok {
		return shared.Publish(d.path, vm)
	}
	return nil
}

// Owner is [SharedFS.Owner]. Outside a fleet it returns nil.
func (d Dir) Owner() (*Owner, error) {
	if shared, ok := d.fs.(SharedFS); ok {
		return shared.Owner(d.path)
	}
	return nil, nil
}

// runningBoot returns the boot of the session's VM, on whichever node that runs. Without a VM it returns the zero Boot.
func (d Dir) runningBoot() (vmm.Boot, error) {
	owner, err := d.Owner()
	switch {
	case err != nil:
		return vmm.Boot{}, err
	case owner == nil:
		return vmm.BootIn(d.VM()), nil
	case owner.Node == Node{}:
		return vmm.Boot{}, ErrOwned
	case owner.VM == nil:
		return vmm.Boot{}, nil
	}
	return owner.VM.Boot, nil
}

// NodesDir is the directory on a fleet's volume that has each node's [SharedFS.WorkDir].
const NodesDir = "nodes"

// checkNoFleet returns an error if a fleet has a state directory open. A process that is no node would not see the fleet's locks.
func checkNoFleet(dir string) error {
	nodes := filepath.Join(dir, NodesDir)
	if entries, _ := os.ReadDir(nodes); len(entries) > 0 {
		return errkind.Locked.Errorf("%s is the volume of a fleet; set WAXVM_DIR to a node's own directory, or delete %s if no node runs", dir, nodes)
	}
	return nil
}
