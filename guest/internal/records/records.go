//go:build linux

// Package records is what a session remembers across boots: its calls with an ID, their output,
// its shells and its services.
//
// It lives in two files, made at the first boot, so it needs no inode that the tenant could use up.
// calls.db is a bbolt database, which finds an ID without reading the rest. output is described at Log.
package records

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/errkind"
)

const format = 1

// The database's buckets. A serial numbers a call, from 1. Numbers are 8 bytes, big-endian.
var (
	metaBucket     = []byte("meta")     // "format"; "kept", the cost of all in outputs; "messaged", once the harness has been
	callsBucket    = []byte("calls")    // serial: a fingerprint of 32 bytes, then a waxvm.v1.Call
	idsBucket      = []byte("ids")      // ID: serial
	runningBucket  = []byte("running")  // serial: nothing, for calls that have no result
	outputsBucket  = []byte("outputs")  // serial: how much output was logged, for calls that still have it
	shellsBucket   = []byte("shells")   // name: a waxvm.v1.Command with dir and env
	servicesBucket = []byte("services") // name: a waxvm.v1.Command

	formatKey, keptKey, messagedKey = []byte("format"), []byte("kept"), []byte("messaged")
)

// A Store is safe for concurrent use. Each change is on disk when its method returns.
type Store struct {
	// OnFailure, if set, is told when the disk loses a write. No result is recorded after that.
	OnFailure func(error)

	path   string
	fresh  bool // nothing had been recorded at Open
	output *os.File

	opening sync.Mutex
	db      *bolt.DB // nil until it has been opened
	closed  bool     // set under both opening and flushing

	expiry sync.RWMutex // held to free output, and shared to read that of a finished call

	flushDue atomic.Bool // FlushSoon has a flush waiting
	flushing sync.Mutex
	failure  error
}

// Open returns the store in dir. The database is opened on first use, which many boots never need.
func Open(dir string) (*Store, error) {
	const smallestDB = 4 * 4096
	s := &Store{path: filepath.Join(dir, "calls.db")}
	info, err := os.Stat(s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err != nil || info.Size() < smallestDB {
		// Anything smaller is what a crash left of a new database.
		if err := os.WriteFile(s.path, nil, 0o600); err != nil {
			return nil, err
		}
		s.fresh = true
	}
	s.output, err = os.OpenFile(filepath.Join(dir, "output"), os.O_RDWR|os.O_CREATE, 0o600)
	return s, err
}

// Close closes the store's files.
func (s *Store) Close() error {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.closed = true
	if s.db == nil {
		return s.output.Close()
	}
	return errors.Join(s.db.Close(), s.output.Close())
}

// open opens the database, unless it is open. A failure may pass, so the next use tries again.
func (s *Store) open() error {
	s.opening.Lock()
	defer s.opening.Unlock()
	switch {
	case s.closed:
		return os.ErrClosed
	case s.db != nil:
		return nil
	}
	file, err := os.OpenFile(s.path, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("open the call records: %w", err)
	}
	var db *bolt.DB
	err = s.guard(func() (err error) {
		opened := func(string, int, os.FileMode) (*os.File, error) { return file, nil }
		if db, err = bolt.Open(s.path, 0o600, &bolt.Options{PageSize: 4096, OpenFile: opened}); err != nil {
			return s.openFailure(err)
		}
		return s.settle(db)
	})
	switch {
	case err == nil:
		s.db = db
	case db != nil:
		db.Close()
	default: // bbolt may have panicked, and left the file open and locked
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		file.Close()
	}
	return err
}

// openFailure tells a system call that failed from a file that bbolt has read and refused.
func (s *Store) openFailure(err error) error {
	if _, failed := errors.AsType[unix.Errno](err); failed {
		return fmt.Errorf("open the call records: %w", err)
	}
	return s.damaged(err)
}

// settle checks a database's format, and tidies up after the last boot.
func (s *Store) settle(db *bolt.DB) error {
	var settled bool
	err := db.View(func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if meta == nil {
			return nil
		}
		if found := number(meta.Get(formatKey)); found > format {
			return errkind.NewerFormat.Errorf(
				"the call records have format %d, and this waxvm reads up to %d; upgrade waxvm", found, format)
		}
		first, _ := tx.Bucket(runningBucket).Cursor().First()
		settled = first == nil
		s.freeUnlisted(tx)
		return nil
	})
	if err != nil || settled {
		return err
	}
	// What was running when the last boot ended stays without a result, which reads as interrupted.
	return db.Update(func(tx *bolt.Tx) error {
		_ = tx.DeleteBucket(runningBucket) // a new database has none
		for _, name := range [][]byte{metaBucket, callsBucket, idsBucket, runningBucket, outputsBucket, shellsBucket, servicesBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(formatKey, encode(format))
	})
}

func (s *Store) view(read func(*bolt.Tx) error) error {
	return s.use(func() error { return s.db.View(read) })
}

func (s *Store) update(write func(*bolt.Tx) error) error {
	err := s.use(func() error { return s.db.Update(write) })
	if errors.Is(err, unix.EIO) || errors.Is(err, unix.EROFS) {
		s.flushing.Lock()
		defer s.flushing.Unlock()
		s.fail(err)
	}
	return err
}

// FlushSoon has the whole disk written out, and does not wait for that. Requests that come together share one flush.
func (s *Store) FlushSoon() {
	const lull = 10 * time.Millisecond // in which a call's result goes out first
	if s.flushDue.CompareAndSwap(false, true) {
		time.AfterFunc(lull, func() { _ = s.flush() }) // OnFailure hears of a failure
	}
}

// flush writes out the whole disk. The kernel tells of a lost write only once, and not whose it was,
// so flushes take turns, and all fail after the first that does.
func (s *Store) flush() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	if s.closed {
		return os.ErrClosed
	}
	s.flushDue.Store(false)
	if err := unix.Syncfs(int(s.output.Fd())); err != nil {
		s.fail(err)
	}
	return s.failure
}

// fail needs s.flushing.
func (s *Store) fail(err error) {
	if s.failure == nil && s.OnFailure != nil {
		s.OnFailure(err)
	}
	s.failure = err
}

// use calls do with the database open.
func (s *Store) use(do func() error) error {
	if err := s.open(); err != nil {
		return err
	}
	return s.guard(do)
}

// guard turns the panic that bbolt gives for a damaged page into an error. The init must not die of it.
func (s *Store) guard(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = s.damaged(fmt.Errorf("%v", cause))
		}
	}()
	return do()
}

func (*Store) damaged(cause error) error {
	return errkind.Damaged.Errorf(
		"the call records are damaged (%v); calls without an ID still work, so copy the files to a new session", cause)
}

func encode(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// number reads what encode wrote, or zero if there is nothing.
func number(encoded []byte) uint64 {
	if len(encoded) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(encoded)
}
