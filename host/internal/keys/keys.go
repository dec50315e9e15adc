//go:build linux

// Package keys keeps a host's keys, and tells which of them a request has shown.
package keys

import (
	"cmp"
	"context"
	"crypto/subtle"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/host/internal/admission"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
)

const maxKeys = 10_000

// A Key is a stored key. Its record never changes.
type Key struct {
	state.Key
	// Requests limits a session's key, so that its holder can't use up the limits of the whole project.
	Requests admission.Throttle

	life context.Context
	end  context.CancelCauseFunc
}

func newKey(record state.Key) *Key {
	life, end := context.WithCancelCause(context.Background())
	k := &Key{Key: record, life: life, end: end}
	if !record.Expires.IsZero() {
		timer := time.AfterFunc(time.Until(record.Expires), func() { end(k.errExpired()) })
		context.AfterFunc(life, func() { timer.Stop() })
	}
	return k
}

// ID identifies the key, and reveals nothing of it.
func (k *Key) ID() string { return idOf(k.Hash) }

func idOf(hash string) string { return hash[:min(len(hash), 16)] }

// Life returns a context that ends when the key expires or is removed. Its cause is the error for the key's requests.
func (k *Key) Life() context.Context { return k.life }

// Err returns an error if the key no longer works.
func (k *Key) Err() error {
	if !k.Expires.IsZero() && !time.Now().Before(k.Expires) { // a timer doesn't run while the machine is suspended
		k.end(k.errExpired())
	}
	return context.Cause(k.life)
}

func (k *Key) errExpired() error {
	return errkind.Unauthenticated.Errorf("the key expired at %s; ask the operator for a new one", k.Expires.UTC().Format(time.RFC3339))
}

var (
	errUnknown = errkind.Unauthenticated.Errorf("the host has no such key: it is wrong, or has been removed; ask the operator for a new one")
	errRemoved = errkind.Unauthenticated.Errorf("the key has been removed; ask the operator for a new one")
)

// A Ring is all the keys of a host. Looking a key up never waits for a change to be stored.
type Ring struct {
	store *state.Store

	changing sync.Mutex
	byID     atomic.Pointer[map[string]*Key] // each map is replaced, and never changed
	problem  atomic.Pointer[error]           // see Problem
}

// Open reads a host's keys. It fails only for an error that may pass; see [Ring.Problem].
func Open(store *state.Store) (*Ring, error) {
	r := &Ring{store: store}
	r.byID.Store(&map[string]*Key{})
	return r, r.Reload()
}

// Reload reads the stored keys, which another node may have changed. Those that are no longer stored stop working.
func (r *Ring) Reload() error {
	r.changing.Lock()
	defer r.changing.Unlock()
	records, err := r.store.Keys()
	if state.IsTransient(err) {
		return err
	}
	old, byID := *r.byID.Load(), map[string]*Key{}
	for _, record := range records {
		id := idOf(record.Hash)
		if key := old[id]; key != nil && key.Hash == record.Hash && key.Created.Equal(record.Created) {
			byID[id] = key
		} else {
			byID[id] = newKey(record)
		}
	}
	r.problem.Store(&err)
	r.byID.Store(&byID)
	for id, key := range old {
		if byID[id] != key {
			key.end(errRemoved)
		}
	}
	return nil
}

// Problem returns why the stored keys can't be read, or nil. No key works then, and the file is left alone.
func (r *Ring) Problem() error { return *r.problem.Load() }

// Authenticate returns the key that a client has shown, if that key works now.
func (r *Ring) Authenticate(shown string) (*Key, error) {
	hash, err := protocol.HashKey(shown)
	if err != nil {
		return nil, err
	}
	return r.ByHash(hash)
}

// ByHash returns the key with a hash, if that key works now.
func (r *Ring) ByHash(hash string) (*Key, error) {
	key := r.ByID(idOf(hash))
	if key == nil || subtle.ConstantTimeCompare([]byte(hash), []byte(key.Hash)) != 1 {
		return nil, errUnknown
	}
	return key, key.Err()
}

// ByID returns the key with an ID, or nil.
func (r *Ring) ByID(id string) *Key { return (*r.byID.Load())[id] }

// Any reports whether a key matches.
func (r *Ring) Any(matches func(state.Key) bool) bool {
	for _, key := range *r.byID.Load() {
		if matches(key.Key) {
			return true
		}
	}
	return false
}

// List returns the keys in order of name.
func (r *Ring) List() ([]state.Key, error) { return recordsOf(*r.byID.Load()), r.Problem() }

func recordsOf(keys map[string]*Key) (records []state.Key) {
	for _, key := range keys {
		records = append(records, key.Key)
	}
	slices.SortFunc(records, func(a, b state.Key) int { return cmp.Compare(a.Name, b.Name) })
	return records
}

var hashSyntax = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Add stores a key. Adding the same name and hash again does nothing.
func (r *Ring) Add(record state.Key) error {
	if err := cmp.Or(r.Problem(), protocol.CheckName("key", record.Name)); err != nil {
		return err
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	keys := maps.Clone(*r.byID.Load())
	for _, other := range keys {
		if other.Name == record.Name && other.Hash == record.Hash {
			return nil
		} else if other.Name == record.Name || other.ID() == idOf(record.Hash) {
			return errkind.Exists.Errorf("the key %s exists; give the new one another name, or remove that one first", other.Name)
		}
	}
	record.Created = time.Now().UTC()
	switch {
	case !hashSyntax.MatchString(record.Hash):
		return errkind.Invalid.Errorf("a key's hash must be 64 lower-case hex digits")
	case !record.Expires.IsZero() && !record.Expires.After(record.Created):
		return errkind.Invalid.Errorf("the key would have expired already; give it a later time")
	case len(keys) >= maxKeys:
		return errkind.Exhausted.Errorf("the host has %d keys, which is the limit; remove those that have expired", maxKeys)
	}
	keys[idOf(record.Hash)] = newKey(record)
	return r.replace(keys)
}

// Remove deletes the key with a name.
func (r *Ring) Remove(name string) error {
	count, err := r.RemoveFunc(func(key state.Key) bool { return key.Name == name })
	if err = cmp.Or(r.Problem(), err); err == nil && count == 0 {
		return errkind.NotFound.Errorf("there is no key %.80q; `waxvm key ls` lists their names", name)
	}
	return err
}

// RemoveFunc deletes the keys that match, and returns their number. They stop working even if the change can't be stored.
func (r *Ring) RemoveFunc(matches func(state.Key) bool) (count int, _ error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	keys := maps.Clone(*r.byID.Load())
	for id, key := range keys {
		if matches(key.Key) {
			key.end(errRemoved)
			delete(keys, id)
			count++
		}
	}
	if count == 0 {
		return 0, nil
	}
	return count, r.replace(keys)
}

func (r *Ring) replace(keys map[string]*Key) error {
	if err := r.store.SaveKeys(recordsOf(keys)); err != nil {
		return err
	}
	r.byID.Store(&keys)
	return nil
}

// Close stops the keys' timers. Call it once no request is left.
func (r *Ring) Close() {
	for _, key := range *r.byID.Load() {
		key.end(nil)
	}
}
