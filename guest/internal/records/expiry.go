//go:build linux

package records

import (
	"errors"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// keptLimit is how much output of finished calls a session keeps. The oldest output expires first.
const keptLimit = 64 << 20

// diskCost estimates the disk space that a log takes. Even an empty log has a cost, so the kept logs are
// always far fewer than the slots.
func diskCost(logged int64) uint64 {
	const block = 4096
	return uint64(min(logged, bitmapOffset))*9/8/block*block + 2*block
}

// retain adds a finished log to outputsBucket. It removes the oldest logs that no longer fit in keptLimit,
// and returns their serials.
func retain(tx *bolt.Tx, log *Log) (expired []uint64, err error) {
	outputs, meta := tx.Bucket(outputsBucket), tx.Bucket(metaBucket)
	kept := decodeNumber(meta.Get(keptKey)) + diskCost(log.end)
	// The new log is added only after this loop, so that it can't expire here.
	cursor := outputs.Cursor()
	for kept > keptLimit && err == nil {
		key, logged := cursor.First()
		if key == nil {
			break
		}
		kept -= diskCost(int64(decodeNumber(logged)))
		expired = append(expired, decodeNumber(key))
		err = cursor.Delete()
	}
	return expired, errors.Join(err,
		outputs.Put(encodeNumber(log.serial), encodeNumber(uint64(log.end))),
		meta.Put(keptKey, encodeNumber(kept)))
}

// hasOutput reports whether a finished call's output is still kept.
func (s *Store) hasOutput(serial uint64) (kept bool, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		kept = tx.Bucket(outputsBucket).Get(encodeNumber(serial)) != nil
		return nil
	})
	return kept, err
}

// slotIsTaken reports whether an earlier call still uses the slot that a serial maps to.
func slotIsTaken(tx *bolt.Tx, serial uint64) bool {
	for serial > slots {
		serial -= slots
		if tx.Bucket(runningBucket).Get(encodeNumber(serial)) != nil || tx.Bucket(outputsBucket).Get(encodeNumber(serial)) != nil {
			return true
		}
	}
	return false
}

// freeSlots releases the disk space of n consecutive slots, starting with the slot of a serial.
func (s *Store) freeSlots(serial, n uint64) {
	for n > 0 {
		run := min(n, slots-serial%slots)
		_ = unix.Fallocate(int(s.output.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, slotOffset(serial), int64(run)*slotSize)
		serial += run
		n -= run
	}
}

// freeAfterCrash frees the slots that a crash may have left in use. They belong to calls that were running,
// and to logs that expired just before the crash.
func (s *Store) freeAfterCrash(tx *bolt.Tx) {
	_ = tx.Bucket(runningBucket).ForEach(func(serial, _ []byte) error {
		s.freeSlots(decodeNumber(serial), 1)
		return nil
	})
	last := tx.Bucket(callsBucket).Sequence()
	if oldest, _ := tx.Bucket(outputsBucket).Cursor().First(); oldest != nil && last-decodeNumber(oldest) < slots {
		s.freeSlots(last+1, slots-1-(last-decodeNumber(oldest)))
	}
}

// Forget deletes the record and the output of a service's run that has ended. It must not be the service's latest run.
func (s *Store) Forget(serial uint64) error {
	s.expiry.Lock()
	defer s.expiry.Unlock()
	key := encodeNumber(serial)
	var hadOutput bool
	err := s.update(func(tx *bolt.Tx) (err error) {
		outputs, meta := tx.Bucket(outputsBucket), tx.Bucket(metaBucket)
		logged := outputs.Get(key)
		hadOutput = logged != nil
		if hadOutput {
			kept := decodeNumber(meta.Get(keptKey)) - diskCost(int64(decodeNumber(logged)))
			err = errors.Join(meta.Put(keptKey, encodeNumber(kept)), outputs.Delete(key))
		}
		return errors.Join(err, tx.Bucket(callsBucket).Delete(key))
	})
	if err == nil && hadOutput {
		s.freeSlots(serial, 1)
	}
	return err
}
