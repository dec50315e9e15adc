//go:build linux

package state

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"slices"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A client that loses its connection sends its request again, with the same request ID.
// Each record keeps the IDs of the requests that wrote it, so that no request takes effect twice.

const (
	maxRequestID      = 64
	maxUpdateRequests = 32 // how many of a session's latest updates are remembered

	// batchPrefix starts the name of a file that marks a batch in progress. The file holds the request's ID.
	batchPrefix = ".batch-"
)

// CheckRequestID returns an error if a request ID is too long to store.
func CheckRequestID(id string) error {
	if len(id) > maxRequestID {
		return errkind.Invalid.Errorf("the request id has %d bytes, and the limit is %d", len(id), maxRequestID)
	}
	return nil
}

// CreateOnce calls create, unless an earlier attempt of the same request has created the named entry.
// The function create must store the request's ID in the entry's CreateRequest.
func (c Collection) CreateOnce(ctx context.Context, name, requestID string, create func() error) error {
	if err := CheckRequestID(requestID); err != nil {
		return err
	}
	// An earlier attempt can still be running, even though its connection was lost.
	unlock, err := c.attempts.lock(ctx, requestID)
	if err != nil {
		return err
	}
	defer unlock()
	if created, err := c.createdBy(name, requestID); created || err != nil {
		return err
	}
	return create()
}

func (c Collection) createdBy(name, requestID string) (bool, error) {
	if requestID == "" || protocol.CheckName(c.noun, name) != nil {
		return false, nil
	}
	record, err := c.Dir(name).Load()
	if IsTransient(err) {
		return false, err
	}
	return record.CreateRequest == requestID, nil
}

// Batch calls put, which adds several entries with the same CreateRequest, and keeps all of them or none.
// If put fails, Batch calls remove for each entry that was added. If this process dies first, or
// remove fails, the next Open removes them.
func (c Collection) Batch(requestID string, put func() error, remove func(name string) error) error {
	marker := filepath.Join(c.path, batchPrefix+rand.Text())
	err := c.fs.Replace(marker, []byte(requestID))
	if err == nil {
		err = put()
	}
	if err == nil {
		err = c.fs.RemoveAll(marker)
	}
	if err != nil {
		return errors.Join(err, c.undoBatch(marker, requestID, remove))
	}
	return c.fs.Sync(c.path)
}

// undoBatch removes the entries that a request has added, and then the batch's marker.
func (c Collection) undoBatch(marker, requestID string, remove func(name string) error) error {
	names, err := c.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		created, err := c.createdBy(name, requestID)
		if created {
			err = remove(name)
		}
		if err != nil {
			return err
		}
	}
	return c.fs.RemoveAll(marker)
}

// recoverBatch undoes a batch that an earlier host did not finish.
func (c Collection) recoverBatch(marker string) error {
	requestID, err := c.fs.ReadFile(marker)
	if err != nil {
		return err
	}
	return c.undoBatch(marker, string(requestID), func(name string) error {
		_, err := c.Remove(name, "")
		return err
	})
}

// UpdatedBy reports whether one of the record's latest updates had this request ID.
func (s Session) UpdatedBy(requestID string) bool {
	return requestID != "" && slices.Contains(s.UpdateRequests, requestID)
}

// NoteUpdate remembers the request ID of an update, and forgets the oldest if there are too many.
func (s *Session) NoteUpdate(requestID string) {
	kept := s.UpdateRequests[max(0, len(s.UpdateRequests)-maxUpdateRequests+1):]
	s.UpdateRequests = append(slices.Clone(kept), requestID)
}

// attemptLocks makes the attempts of each request run one at a time.
type attemptLocks struct {
	mu      cond.Mutex
	running map[string]bool // by request ID
}

func (a *attemptLocks) lock(ctx context.Context, requestID string) (unlock func(), _ error) {
	if requestID == "" {
		return func() {}, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.mu.WaitUntil(ctx, func() bool { return !a.running[requestID] }); err != nil {
		return nil, err
	}
	a.running[requestID] = true
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.running, requestID)
		a.mu.Broadcast()
	}, nil
}
