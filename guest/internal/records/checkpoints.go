//go:build linux

package records

import (
	"crypto/sha256"
	"errors"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Checkpoints is what the records know of the session's checkpoints.
type Checkpoints struct {
	// Calls are those with a checkpoint that changed files, or that had not ended. Some may have lost their snapshots.
	Calls []*Record
	// LastNumber is the greatest number that the records have for a snapshot or an undo.
	LastNumber uint64
}

// Checkpoints reads what the records know of the session's checkpoints.
func (s *Store) Checkpoints() (known Checkpoints, _ error) {
	err := s.view(func(tx *bolt.Tx) error {
		known.LastNumber = decodeNumber(tx.Bucket(metaBucket).Get(lastNumberKey))
		return tx.Bucket(checkpointsBucket).ForEach(func(serial, _ []byte) error {
			r, err := s.decode(serial, tx.Bucket(callsBucket).Get(serial))
			known.Calls = append(known.Calls, r)
			return err
		})
	})
	return known, err
}

// AddCheckpoint records that a snapshot has the files as they are before a call runs. No other call may end between the
// snapshot and this. It also forgets the calls with some serials, whose checkpoints have been dropped.
func (s *Store) AddCheckpoint(r *Record, snapshot uint64, dropped []uint64) error {
	err := s.update(func(tx *bolt.Tx) (err error) {
		for _, serial := range dropped {
			err = errors.Join(err, tx.Bucket(checkpointsBucket).Delete(encodeNumber(serial)))
		}
		return errors.Join(err, s.setCheckpoint(tx, r, snapshot), r.put(tx))
	})
	if err != nil {
		r.Checkpoint = nil
	}
	return err
}

// setCheckpoint gives a record the checkpoint of this moment.
func (s *Store) setCheckpoint(tx *bolt.Tx, r *Record, snapshot uint64) error {
	r.Checkpoint = &pb.Checkpoint{
		Before: snapshot, NextSerial: tx.Bucket(callsBucket).Sequence() + 1, HarnessMessaged: tx.Bucket(metaBucket).Get(messagedKey) != nil,
	}
	return tx.Bucket(runningBucket).ForEach(func(serial, _ []byte) error {
		running, err := s.decode(serial, tx.Bucket(callsBucket).Get(serial))
		if err == nil && !running.GetService() {
			r.Checkpoint.Unfinished = append(r.Checkpoint.Unfinished, running.Serial)
		}
		return err
	})
}

// indexCheckpoint makes checkpointsBucket and the last number agree with a record.
func indexCheckpoint(tx *bolt.Tx, r *Record) error {
	checkpoint, serial := r.GetCheckpoint(), encodeNumber(r.Serial)
	if checkpoint == nil {
		return nil
	}
	err := noteNumber(tx, max(checkpoint.GetBefore(), checkpoint.GetAfter()))
	if checkpoint.GetBefore() == checkpoint.GetAfter() {
		return errors.Join(err, tx.Bucket(checkpointsBucket).Delete(serial))
	}
	return errors.Join(err, tx.Bucket(checkpointsBucket).Put(serial, nil))
}

func noteNumber(tx *bolt.Tx, number uint64) error {
	meta := tx.Bucket(metaBucket)
	if number <= decodeNumber(meta.Get(lastNumberKey)) {
		return nil
	}
	return meta.Put(lastNumberKey, encodeNumber(number))
}

// Save stores the result and the checkpoint of a call that an earlier boot left running.
func (s *Store) Save(r *Record) error { return s.update(r.put) }

// Overlapped reports whether another call with a checkpoint ran during a call that never ended.
func (s *Store) Overlapped(crashed *Record) (overlapped bool, _ error) {
	err := s.view(func(tx *bolt.Tx) error {
		calls := tx.Bucket(callsBucket)
		ran := func(key, value []byte) bool {
			other, err := s.decode(key, value)
			return err == nil && other.Serial != crashed.Serial && other.GetCheckpoint() != nil
		}
		for _, serial := range crashed.GetCheckpoint().GetUnfinished() {
			overlapped = overlapped || ran(encodeNumber(serial), calls.Get(encodeNumber(serial)))
		}
		cursor := calls.Cursor()
		for key, value := cursor.Seek(encodeNumber(crashed.GetCheckpoint().GetNextSerial())); key != nil && !overlapped; key, value = cursor.Next() {
			overlapped = ran(key, value)
		}
		return nil
	})
	return overlapped, err
}

// An Undo is a return to the files from before a call.
type Undo struct {
	ID     []byte
	Target *Record
	Result *pb.Result
	// Before is the snapshot of the files that the undo replaces, or zero if there is none.
	Before uint64
	// Number is greater than that of every earlier snapshot, and less than that of every later one.
	Number uint64
	// Shared is a generation up to which the replaced files and the target's have the same history.
	Shared uint64
}

// AddUndo commits to an undo, and returns its record. All other calls must have ended.
func (s *Store) AddUndo(u Undo) (*Record, error) {
	back := u.Target.GetCheckpoint()
	r := &Record{
		Call: &pb.Call{
			Id: u.ID, Args: [][]byte{[]byte("undo"), u.Target.GetId()}, Started: timestamppb.Now(), Undoes: u.Target.GetId(), Result: u.Result,
		},
		Fingerprint: sha256.Sum256([]byte("undo")), // which no command has
	}
	return r, s.update(func(tx *bolt.Tx) (err error) {
		if u.Before != 0 {
			if err := s.setCheckpoint(tx, r, u.Before); err != nil {
				return err
			}
			r.Checkpoint.After = back.GetBefore()
		}
		if r.Serial, err = tx.Bucket(callsBucket).NextSequence(); err != nil {
			return err
		}
		undo := rewind{to: back.GetNextSerial(), number: u.Number, shared: u.Shared, undone: serials{{back.GetNextSerial(), r.Serial}}}
		for _, serial := range back.GetUnfinished() {
			undo.undone = append(undo.undone, serialRange{serial, serial + 1})
		}
		return errors.Join(
			r.put(tx), tx.Bucket(idsBucket).Put(u.ID, encodeNumber(r.Serial)), noteNumber(tx, u.Number),
			undo.put(tx, r.Serial), setMessaged(tx, back.GetHarnessMessaged()))
	})
}
