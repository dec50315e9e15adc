//go:build linux

package records

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Fingerprint identifies a command. A retry of a call has the same fingerprint as the call.
type Fingerprint [sha256.Size]byte

// FingerprintOf hashes a command's arguments, environment, directory, user, shell, message, restart and port.
// The order of the environment is ignored, since callers often build it from a map.
//
// Fingerprints are stored, so a new field may affect the hash only when that field is set.
func FingerprintOf(command *pb.Command) Fingerprint {
	env := map[string][]byte{}
	for _, entry := range command.GetEnv() {
		name, _, _ := bytes.Cut(entry, []byte("="))
		env[string(name)] = entry
	}
	hash := sha256.New()
	for _, list := range [][][]byte{
		command.GetArgs(),
		slices.SortedFunc(maps.Values(env), bytes.Compare),
		{command.GetDir(), command.GetUser(), []byte(command.GetShell())},
		messageOf(command),
	} {
		hash.Write(encodeNumber(uint64(len(list))))
		for _, text := range list {
			hash.Write(encodeNumber(uint64(len(text))))
			hash.Write(text)
		}
	}
	if command.GetRestart() || command.GetPort() != 0 {
		fmt.Fprint(hash, command.GetRestart(), command.GetPort())
	}
	return Fingerprint(hash.Sum(nil))
}

// messageOf returns a list that holds a turn's message. For any other command, the list is empty.
func messageOf(command *pb.Command) [][]byte {
	if command.Message == nil {
		return nil
	}
	return [][]byte{[]byte(command.GetMessage())}
}

// A Record describes one call. If it has no result, the call is running, or was when an earlier boot ended.
type Record struct {
	*pb.Call
	Serial      uint64
	Fingerprint Fingerprint
	Log         *Log
	Undone      bool // Find and List set this, as for a Result
}

// VMDied returns the result for a call that was recorded as started, but never as ended.
func VMDied() *pb.Result {
	return &pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: "the VM died before the call had a result, and its output is lost"}
}

// Find returns the latest call that has an ID, or nil. A serial other than zero selects one run of a
// service.
func (s *Store) Find(id []byte, serial uint64) (r *Record, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		latest := decodeNumber(tx.Bucket(idsBucket).Get(id))
		if latest == 0 || serial > latest {
			return nil
		}
		key := encodeNumber(cmp.Or(serial, latest))
		value := tx.Bucket(callsBucket).Get(key)
		if value == nil && serial != 0 && serial != latest { // see Forget
			return nil
		}
		found, err := s.decode(key, value)
		if err == nil && bytes.Equal(found.GetId(), id) {
			r = found
			r.Log = &Log{store: s, serial: r.Serial, end: int64(decodeNumber(tx.Bucket(outputsBucket).Get(key))), finished: true}
			markUndone(tx, r)
		}
		return err
	})
	return r, err
}

// FindByPID returns the newest call that has ended and had a PID, or nil. It reads only the newest depth records.
// The record's Log is nil.
func (s *Store) FindByPID(pid int32, depth int) (found *Record, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(callsBucket).Cursor()
		for key, value := cursor.Last(); key != nil && depth > 0; key, value = cursor.Prev() {
			r, err := s.decode(key, value)
			if err != nil {
				return err
			}
			if r.GetPid() == pid {
				found = r
				break
			}
			depth--
		}
		return nil
	})
	return found, err
}

// List returns up to limit calls whose serials are greater than after. Their Log is nil.
func (s *Store) List(after uint64, limit int) (page []*Record, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(callsBucket).Cursor()
		for key, value := cursor.Seek(encodeNumber(min(after, 1<<63) + 1)); key != nil && len(page) < limit; key, value = cursor.Next() {
			r, err := s.decode(key, value)
			if err != nil {
				return err
			}
			page = append(page, r)
		}
		markUndone(tx, page...)
		return nil
	})
	return page, err
}

// Begin records that a call is about to run. For a service, it also stores the command for later boots.
func (s *Store) Begin(id []byte, command *pb.Command) (*Record, error) {
	r := &Record{
		Call: &pb.Call{
			Id: id, Args: truncateArgs(command), Started: timestamppb.Now(),
			Service: command.GetService(), Turn: command.Message != nil,
		},
		Fingerprint: FingerprintOf(command),
	}
	return r, s.update(func(tx *bolt.Tx) (err error) {
		for r.Serial == 0 || slotIsTaken(tx, r.Serial) {
			if r.Serial, err = tx.Bucket(callsBucket).NextSequence(); err != nil {
				return err
			}
		}
		r.Log = &Log{store: s, serial: r.Serial}
		s.freeSlots(r.Serial, 1)
		if r.GetService() {
			err = putCommand(tx.Bucket(servicesBucket), id, command)
		}
		return errors.Join(err, r.put(tx), tx.Bucket(idsBucket).Put(id, encodeNumber(r.Serial)), tx.Bucket(runningBucket).Put(encodeNumber(r.Serial), nil))
	})
}

// End flushes the whole disk, so that the call's writes are durable. Only then does it record the call's
// result and the digest of its input.
func (s *Store) End(r *Record, result *pb.Result, input *pb.InputDigest) error {
	if err := s.Flush(); err != nil {
		return err
	}
	s.expiry.Lock()
	defer s.expiry.Unlock()
	r.Result, r.Input = result, input
	r.Log.finished = true
	var expired []uint64
	err := s.update(func(tx *bolt.Tx) (err error) {
		expired, err = retain(tx, r.Log)
		return errors.Join(err, r.put(tx), tx.Bucket(runningBucket).Delete(encodeNumber(r.Serial)))
	})
	if err != nil {
		return err
	}
	for _, serial := range expired {
		s.freeSlots(serial, 1)
	}
	return nil
}

func (r *Record) put(tx *bolt.Tx) error {
	value, err := proto.MarshalOptions{}.MarshalAppend(bytes.Clone(r.Fingerprint[:]), r.Call)
	if err != nil {
		return err
	}
	calls := tx.Bucket(callsBucket)
	calls.FillPercent = 0.9 // new keys are only added at the end
	return errors.Join(calls.Put(encodeNumber(r.Serial), value), indexCheckpoint(tx, r))
}

func (s *Store) decode(key, value []byte) (*Record, error) {
	r := &Record{Call: new(pb.Call), Serial: decodeNumber(key)}
	if len(value) < len(r.Fingerprint) {
		return nil, s.damaged(errors.New("a record is cut short"))
	}
	if err := proto.Unmarshal(value[copy(r.Fingerprint[:], value):], r.Call); err != nil {
		return nil, s.damaged(err)
	}
	return r, nil
}

// truncateArgs returns the first 256 bytes of a command line, which is enough to recognise a call. Of a shell's
// script it returns more, because that is often the only copy of what an agent ran.
func truncateArgs(command *pb.Command) (kept [][]byte) {
	left := 256
	if command.GetShell() != "" {
		left = 4 << 10
	}
	for _, arg := range slices.Concat(command.GetArgs(), messageOf(command)) {
		if left <= 0 {
			break
		}
		kept = append(kept, bytes.Clone(arg[:min(left, len(arg))]))
		left -= len(arg) + 1
	}
	return kept
}
