//go:build linux

package records

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A Fingerprint is equal for two commands that are the same call.
type Fingerprint [sha256.Size]byte

// FingerprintOf covers the arguments, environment, directory, user, shell and message.
// The order of the environment doesn't count, since callers often build it from a map.
// Fingerprints are stored, so a new field may add to the hash only when it is set.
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
		hash.Write(encode(uint64(len(list))))
		for _, text := range list {
			hash.Write(encode(uint64(len(text))))
			hash.Write(text)
		}
	}
	return Fingerprint(hash.Sum(nil))
}

// messageOf returns a turn's message as a list of one, and else an empty list.
func messageOf(command *pb.Command) [][]byte {
	if command.Message == nil {
		return nil
	}
	return [][]byte{[]byte(command.GetMessage())}
}

// A Record is one call. If it has no result, it is running, or was when an earlier boot ended.
type Record struct {
	*pb.Call
	Serial      uint64
	Fingerprint Fingerprint
	Log         *Log
}

// Find returns the call with an ID, or nil. A serial that is not zero picks one run of a service.
func (s *Store) Find(id []byte, serial uint64) (r *Record, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		latest := number(tx.Bucket(idsBucket).Get(id))
		if latest == 0 || serial > latest {
			return nil
		}
		key := encode(cmp.Or(serial, latest))
		found, err := s.decode(key, tx.Bucket(callsBucket).Get(key))
		if err == nil && bytes.Equal(found.GetId(), id) {
			r = found
			r.Log = &Log{store: s, serial: r.Serial, end: int64(number(tx.Bucket(outputsBucket).Get(key))), finished: true}
		}
		return err
	})
	return r, err
}

// List returns up to limit calls whose serials come after one. Their Log is nil.
func (s *Store) List(after uint64, limit int) (page []*Record, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(callsBucket).Cursor()
		for key, value := cursor.Seek(encode(min(after, 1<<63) + 1)); key != nil && len(page) < limit; key, value = cursor.Next() {
			r, err := s.decode(key, value)
			if err != nil {
				return err
			}
			page = append(page, r)
		}
		return nil
	})
	return page, err
}

// Begin records that a call is about to run, and that a service is to run at each boot.
func (s *Store) Begin(id []byte, command *pb.Command) (*Record, error) {
	r := &Record{
		Call: &pb.Call{
			Id: id, Args: abridge(slices.Concat(command.GetArgs(), messageOf(command))), Started: timestamppb.Now(),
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
		s.free(r.Serial, 1)
		if r.GetService() {
			err = putCommand(tx.Bucket(servicesBucket), id, command)
		}
		return errors.Join(err, r.put(tx), tx.Bucket(idsBucket).Put(id, encode(r.Serial)), tx.Bucket(runningBucket).Put(encode(r.Serial), nil))
	})
}

// End flushes the whole disk, with whatever the call wrote to it, and only then records its result and its input.
func (s *Store) End(r *Record, result *pb.Result, input *pb.InputDigest) error {
	if err := s.flush(); err != nil {
		return err
	}
	s.expiry.Lock()
	defer s.expiry.Unlock()
	r.Result, r.Input, r.Log.finished = result, input, true
	var expired []uint64
	err := s.update(func(tx *bolt.Tx) (err error) {
		expired, err = keep(tx, r.Log)
		return errors.Join(err, r.put(tx), tx.Bucket(runningBucket).Delete(encode(r.Serial)))
	})
	if err != nil {
		return err
	}
	for _, serial := range expired {
		s.free(serial, 1)
	}
	return nil
}

func (r *Record) put(tx *bolt.Tx) error {
	value, err := proto.MarshalOptions{}.MarshalAppend(bytes.Clone(r.Fingerprint[:]), r.Call)
	if err != nil {
		return err
	}
	calls := tx.Bucket(callsBucket)
	calls.FillPercent = 0.9 // it only grows at the end
	return calls.Put(encode(r.Serial), value)
}

func (s *Store) decode(key, value []byte) (*Record, error) {
	r := &Record{Call: new(pb.Call), Serial: number(key)}
	if len(value) < len(r.Fingerprint) {
		return nil, s.damaged(errors.New("a record is cut short"))
	}
	if err := proto.Unmarshal(value[copy(r.Fingerprint[:], value):], r.Call); err != nil {
		return nil, s.damaged(err)
	}
	return r, nil
}

// abridge keeps enough of the arguments to recognise a call by.
func abridge(args [][]byte) (kept [][]byte) {
	for room := 256; len(args) > 0 && room > 0; args = args[1:] {
		kept = append(kept, bytes.Clone(args[0][:min(room, len(args[0]))]))
		room -= len(args[0]) + 1
	}
	return kept
}
