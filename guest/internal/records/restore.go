//go:build linux

package records

import (
	"errors"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
)

// Restore puts a session's records in dir, which has a snapshot's. It marks as undone each of the session's calls whose
// work the snapshot lacks. The function replace must copy the files from sessionDir, which may be read-only, to dir.
func Restore(dir, sessionDir string, replace func() error) error {
	var r rewind
	var messaged bool
	store := new(Store)
	sessionErr := store.viewFile(sessionDir, func(session *bolt.Tx) error {
		r.undone = serials{{1, session.Bucket(callsBucket).Sequence() + 1}} // if the snapshot's records are empty or damaged
		return nil
	})
	snapshotErr := store.viewFile(dir, func(snapshot *bolt.Tx) error {
		messaged = snapshot.Bucket(metaBucket).Get(messagedKey) != nil
		return store.viewFile(sessionDir, func(session *bolt.Tx) error {
			undone, err := store.missingFrom(snapshot, session)
			if err == nil {
				r.undone = undone
			}
			return err
		})
	})
	if err := errors.Join(unlessDamaged(sessionErr), unlessDamaged(snapshotErr)); err != nil {
		return err
	}
	if err := replace(); err != nil {
		return err
	}
	store, err := Open(dir)
	if err != nil {
		return err
	}
	defer store.Close()
	// Damaged records stay as they are, and go on refusing calls with IDs.
	return unlessDamaged(store.update(func(tx *bolt.Tx) error {
		serial, err := tx.Bucket(callsBucket).NextSequence()
		err = errors.Join(err, r.put(tx, serial), setMessaged(tx, messaged), tx.DeleteBucket(checkpointsBucket))
		return errors.Join(err, createBuckets(tx))
	}))
}

func unlessDamaged(err error) error {
	if errkind.Damaged.Matches(err) {
		return nil
	}
	return err
}

// viewFile reads the database in a directory without writing to it. It does nothing if the database is empty.
func (s *Store) viewFile(dir string, read func(*bolt.Tx) error) error {
	path := filepath.Join(dir, dbName)
	if isEmpty, err := isEmptyDB(path); isEmpty || err != nil {
		return err
	}
	return s.recoverPanic(func() error {
		var file *os.File
		defer func() { file.Close() }() // bbolt leaves it open if it panics
		db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, OpenFile: func(string, int, os.FileMode) (_ *os.File, err error) {
			file, err = os.Open(path)
			return file, err
		}})
		if err != nil {
			return s.openError(err)
		}
		defer db.Close()
		return db.View(func(tx *bolt.Tx) error {
			if tx.Bucket(metaBucket) == nil {
				return nil
			}
			return read(tx)
		})
	})
}

// missingFrom returns the serials of a session's calls that a snapshot lacks, or has as running or undone.
func (s *Store) missingFrom(snapshot, session *bolt.Tx) (missing serials, _ error) {
	undoneThere := undoneSerials(snapshot, 0)
	previousIsMissing := false
	err := session.Bucket(callsBucket).ForEach(func(key, value []byte) error {
		ours, err := s.decode(key, value)
		if err != nil || ours.GetService() {
			return err
		}
		// A copy of a session goes on from the same serials, so a call that both have has the same serial in both.
		isMissing := true
		if value := snapshot.Bucket(callsBucket).Get(key); value != nil {
			theirs, err := s.decode(key, value)
			if err != nil {
				return err
			}
			wasRunning := snapshot.Bucket(runningBucket).Get(key) != nil
			isMissing = !proto.Equal(theirs.GetStarted(), ours.GetStarted()) || wasRunning || undoneThere.has(ours.Serial)
		}
		switch {
		case isMissing && previousIsMissing:
			missing[len(missing)-1].end = ours.Serial + 1
		case isMissing:
			missing = append(missing, serialRange{ours.Serial, ours.Serial + 1})
		}
		previousIsMissing = isMissing
		return nil
	})
	return missing, err
}
