//go:build linux

package records

import (
	"errors"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// keptLimit is how much output of finished calls a session keeps. The oldest goes first.
const keptLimit = 64 << 20

// cost is about the room that a log takes. None is free, so the kept ones are far fewer than the slots.
func cost(logged int64) uint64 {
	const block = 4096
	return uint64(min(logged, bitmapAt))*9/8/block*block + 2*block
}

// keep lists a finished log as kept, and returns the serials of those that expire to make room.
func keep(tx *bolt.Tx, log *Log) (expired []uint64, err error) {
	outputs, meta := tx.Bucket(outputsBucket), tx.Bucket(metaBucket)
	kept := number(meta.Get(keptKey)) + cost(log.end)
	// The newest result always has its output, so it joins the list after room is made.
	for cursor := outputs.Cursor(); kept > keptLimit && err == nil; err = cursor.Delete() {
		key, logged := cursor.First()
		if key == nil {
			break
		}
		kept -= cost(int64(number(logged)))
		expired = append(expired, number(key))
	}
	return expired, errors.Join(err, outputs.Put(encode(log.serial), encode(uint64(log.end))), meta.Put(keptKey, encode(kept)))
}

func (s *Store) keeps(serial uint64) (kept bool, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		kept = tx.Bucket(outputsBucket).Get(encode(serial)) != nil
		return nil
	})
	return kept, err
}

// slotIsTaken reports whether a call from an earlier lap of the slots still has this one.
func slotIsTaken(tx *bolt.Tx, serial uint64) bool {
	for serial > slots {
		serial -= slots
		if tx.Bucket(runningBucket).Get(encode(serial)) != nil || tx.Bucket(outputsBucket).Get(encode(serial)) != nil {
			return true
		}
	}
	return false
}

// free empties n slots, from that of a serial on.
func (s *Store) free(serial, n uint64) {
	for n > 0 {
		run := min(n, slots-serial%slots)
		_ = unix.Fallocate(int(s.output.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, slotAt(serial), int64(run)*slotSize)
		serial, n = serial+run, n-run
	}
}

// freeUnlisted empties what a crash left behind: the slots of calls that were running,
// and any that expired just before it.
func (s *Store) freeUnlisted(tx *bolt.Tx) {
	_ = tx.Bucket(runningBucket).ForEach(func(serial, _ []byte) error {
		s.free(number(serial), 1)
		return nil
	})
	last := tx.Bucket(callsBucket).Sequence()
	if oldest, _ := tx.Bucket(outputsBucket).Cursor().First(); oldest != nil && last-number(oldest) < slots {
		s.free(last+1, slots-1-(last-number(oldest)))
	}
}
