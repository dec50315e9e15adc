//go:build linux

package state

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A client that loses its connection sends its request again, with the same request ID.
// Each record keeps the IDs of the requests that wrote it, so that no request takes effect twice.

const (
	maxRequestID      = 64
	maxUpdateRequests = 32 // how many of a session's latest updates are remembered

	// batchPrefix starts the name of a file that marks a batch in progress.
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
	if requestID == "" {
		return create()
	}
	// An earlier attempt can still be running, even though its connection was lost.
	unlock, err := c.attempts.Lock(ctx, requestID)
	if err != nil {
		return err
	}
	defer unlock()
	if shared, ok := c.fs.(SharedFS); ok { // or that attempt was on another node, which may have died in the middle of a batch
		marker := c.batchMarker(requestID)
		unlock, err := shared.Lock(ctx, marker, unix.LOCK_EX)
		if err != nil {
			return err
		}
		defer unlock()
		if err := c.recoverBatch(marker); err != nil {
			return err
		}
	}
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

// A batch is the contents of a batch's marker.
type batch struct {
	RequestID string   `json:"request_id"`
	Names     []string `json:"names"`
}

func (c Collection) batchMarker(requestID string) string {
	return filepath.Join(c.path, fmt.Sprintf("%s%.16x", batchPrefix, sha256.Sum256([]byte(requestID))))
}

// Batch calls put, which adds the named entries with the same CreateRequest, and keeps all of them or none.
// If put fails, Batch calls remove for each entry that was added. If this host dies or closes first, the next Open removes them.
// It must be called within CreateOnce, for the same request.
func (c Collection) Batch(requestID string, names []string, put func() error, remove func(name string) error) error {
	b, marker := batch{requestID, names}, c.batchMarker(requestID)
	err := writeJSON(c.fs, marker, b)
	if err == nil {
		err = put()
	}
	if err == nil {
		err = c.fs.RemoveAll(marker)
	}
	if err == nil {
		return c.fs.Sync(c.path)
	}
	undoErr := c.undoBatch(b, remove)
	if errkind.Closed.Matches(undoErr) {
		return undoErr
	}
	// An entry that could not be removed can be used from now on. A later Open must not delete it.
	return errors.Join(err, undoErr, c.fs.RemoveAll(marker))
}

// undoBatch removes as many as it can of the entries that a batch has added.
func (c Collection) undoBatch(b batch, remove func(name string) error) (all error) {
	for _, name := range b.Names {
		created, err := c.createdBy(name, b.RequestID)
		if created {
			err = remove(name)
		}
		if !errkind.NotFound.Matches(err) {
			all = errors.Join(all, err)
		}
	}
	return all
}

// recoverIfAbandoned is recoverBatch, unless another node of the fleet is still at work on the batch.
func (c Collection) recoverIfAbandoned(marker string) error {
	if shared, ok := c.fs.(SharedFS); ok {
		unlock, err := shared.Lock(context.Background(), marker, unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil
		} else if err != nil {
			return err
		}
		defer unlock()
	}
	return c.recoverBatch(marker)
}

// recoverBatch undoes a batch that an earlier host did not finish, if there is such a marker.
func (c Collection) recoverBatch(marker string) error {
	text, err := c.fs.ReadFile(marker)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var b batch
	_ = json.Unmarshal(text, &b) // a marker that was never written in full has no entries yet
	// In a fleet, a batch that has all its entries stays, since some of them may be in use.
	_, isShared := c.fs.(SharedFS)
	isMissing := func(name string) bool {
		created, _ := c.createdBy(name, b.RequestID)
		return !created
	}
	if !isShared || slices.ContainsFunc(b.Names, isMissing) {
		if err := c.undoBatch(b, c.removeUnused); err != nil {
			return err
		}
	}
	return c.fs.RemoveAll(marker)
}

// removeUnused removes an entry of an unfinished batch. In a fleet the entry has been in sight meanwhile, and stays if a node has used it.
func (c Collection) removeUnused(name string) error {
	dir := c.Dir(name)
	if _, shared := c.fs.(SharedFS); shared {
		if _, err := c.fs.Stat(dir.join(OwnerFile)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	release, err := dir.Own(context.Background())
	if errors.Is(err, ErrOwned) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	_, err = c.Remove(name, "")
	return err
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
