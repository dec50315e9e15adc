package e2b

import (
	"context"
	"net"
	"os"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// A Fleet is what a server needs when its host is one node of many, each of which may get any request.
// The server's directory is then on a volume that all of them share.
type Fleet interface {
	// Lock keeps the other nodes from taking the lock with a name, until unlock is called or this node dies.
	Lock(ctx context.Context, name string) (unlock func(), _ error)
	// Replace and RemoveAll change the volume. They fail on a node that has lost its locks.
	Replace(path string, data []byte) error
	RemoveAll(path string) error
	// WorkDir returns this node's own directory on the volume, which is deleted once the node has gone.
	WorkDir() string

	// Previewed returns the IDs of the sessions that have had a preview. It may have some that have been removed.
	Previewed(context.Context) (sessionIDs []string, _ error)
	// FindPreviewed returns the project and the name of one of those, and reads only one file. For any other ID, both are empty.
	FindPreviewed(ctx context.Context, sessionID string) (project, name string, _ error)

	// DialKeeper connects to the [Server.ServePeer] of the one node that keeps a subject. If that is this node, the connection is nil.
	// A node keeps a subject for as long as it is in the fleet.
	DialKeeper(ctx context.Context, subject string) (net.Conn, error)
}

// storage has the locks and the changes to files, which a single host and a fleet make in different ways.
type storage struct {
	fleet Fleet // nil on a single host
	locks cond.KeyedLock
}

// lock waits until no other request has the lock with a name, on any node.
func (s *storage) lock(ctx context.Context, name string) (unlock func(), _ error) {
	unlockHere, err := s.locks.Lock(ctx, name)
	if err != nil || s.fleet == nil {
		return unlockHere, err
	}
	unlockOthers, err := s.fleet.Lock(ctx, name)
	if err != nil {
		unlockHere()
		return nil, hosterr.FromRPC(err)
	}
	return func() {
		unlockOthers()
		unlockHere()
	}, nil
}

// replace needs a lock that covers the file.
func (s *storage) replace(path string, data []byte) error {
	if s.fleet != nil {
		return s.fleet.Replace(path, data)
	}
	return durable.Replace(path, data)
}

func (s *storage) removeAll(path string) error {
	if s.fleet != nil {
		return s.fleet.RemoveAll(path)
	}
	return os.RemoveAll(path)
}
