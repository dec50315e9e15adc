//go:build linux

package records

import (
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A rewind is an undo or a restore. Rewinds are stored by their serials, and never change, so none has to mark each call
// that it takes back. A call is undone if the latest rewind lists it, or if it was undone at the moment which that rewind
// went back to. So undoing an undo brings back the calls that it had undone.
type rewind struct {
	to     uint64 // the serial that came next at that moment, or zero if undone is complete
	number uint64 // as in Undo; zero for a restore
	shared uint64 // as in Undo
	undone serials
}

// A serialRange has the serials from first up to, but not including, end.
type serialRange struct{ first, end uint64 }

type serials []serialRange

func (s serials) has(serial uint64) bool {
	return slices.ContainsFunc(s, func(r serialRange) bool { return r.first <= serial && serial < r.end })
}

func (r rewind) put(tx *bolt.Tx, serial uint64) error {
	value := slices.Concat(encodeNumber(r.to), encodeNumber(r.number), encodeNumber(r.shared))
	for _, undone := range r.undone {
		value = append(append(value, encodeNumber(undone.first)...), encodeNumber(undone.end)...)
	}
	return tx.Bucket(rewindsBucket).Put(encodeNumber(serial), value)
}

// decodeRewind reads zeros in place of whatever a damaged value lacks.
func decodeRewind(value []byte) rewind {
	next := func() (number uint64) {
		size := min(len(value), 8)
		number, value = decodeNumber(value[:size]), value[size:]
		return number
	}
	r := rewind{to: next(), number: next(), shared: next()}
	for len(value) > 0 {
		r.undone = append(r.undone, serialRange{next(), next()})
	}
	return r
}

// undoneSerials returns the serials of the calls that are undone. It may leave out those below the given serial.
func undoneSerials(tx *bolt.Tx, from uint64) (undone serials) {
	rewinds := tx.Bucket(rewindsBucket)
	if rewinds == nil { // the database is read-only, and an earlier release wrote it
		return nil
	}
	cursor := rewinds.Cursor()
	for key, value := cursor.Last(); decodeNumber(key) > from; key, value = cursor.Prev() {
		r := decodeRewind(value)
		undone = append(undone, r.undone...)
		cursor.Seek(encodeNumber(min(r.to, decodeNumber(key))))
	}
	return undone
}

// markUndone sets Undone in some records, which must be in order.
func markUndone(tx *bolt.Tx, records ...*Record) {
	if len(records) == 0 {
		return
	}
	undone := undoneSerials(tx, records[0].Serial)
	for _, r := range records {
		r.Undone = !r.GetService() && undone.has(r.Serial)
	}
}

// IsLastUndo reports whether the latest rewind is the undo with that number.
func (s *Store) IsLastUndo(number uint64) (is bool, _ error) {
	err := s.view(func(tx *bolt.Tx) error {
		_, value := tx.Bucket(rewindsBucket).Cursor().Last()
		is = decodeRewind(value).number == number
		return nil
	})
	return is, err
}

// SharedGeneration returns a generation up to which two snapshots have the same history. It takes their numbers, and the
// generation in which the older was made. That is the answer too, unless an undo between the two went further back.
func (s *Store) SharedGeneration(older, newer, created uint64) (shared uint64, _ error) {
	shared = created
	err := s.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(rewindsBucket).Cursor()
		for _, value := cursor.Last(); decodeRewind(value).number > older; _, value = cursor.Prev() {
			if r := decodeRewind(value); r.number < newer {
				shared = min(shared, r.shared)
			}
		}
		return nil
	})
	return shared, err
}
