//go:build linux

// Package records stores what a session remembers across boots: the calls that have an ID, their output,
// the named shells and the services.
//
// The store is two files. Both are created at the first boot, so the tenant can't break the store by using
// up the disk's inodes. calls.db is a bbolt database, with the buckets that records.go lists. The file
// named output holds the calls' output, in the format that [Log] describes.
package records

import (
	"cmp"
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

// format is the version of the database's layout. A database with a higher version is refused.
const format = 1

// These are the database's buckets, each with its keys and values. A serial is a call's number, counted
// from 1. Numbers are 8 bytes, big-endian.
var (
	metaBucket     = []byte("meta")     // the keys below
	callsBucket    = []byte("calls")    // serial: a fingerprint of 32 bytes, then a waxvm.v1.Call
	idsBucket      = []byte("ids")      // ID: serial
	runningBucket  = []byte("running")  // serial: nothing, for calls that have no result
	outputsBucket  = []byte("outputs")  // serial: how much output was logged, for calls that still have it
	shellsBucket   = []byte("shells")   // name: a waxvm.v1.Command with dir, env and args, as package shell describes
	servicesBucket = []byte("services") // name: a waxvm.v1.Command

	checkpointsBucket = []byte("checkpoints") // serial: nothing, for calls with a checkpoint that changed files or have not ended
	rewindsBucket     = []byte("rewinds")     // serial: the numbers of an undo or a restore, in the order of the type rewind

	formatKey   = []byte("format")   // the version of this format
	keptKey     = []byte("kept")     // the total diskCost of the calls in outputsBucket
	messagedKey = []byte("messaged") // present once the harness has been sent a message

	lastNumberKey = []byte("last number") // see Checkpoints.LastNumber
)

// A Store holds a session's records. It is safe for concurrent use. Each change to the database is on disk
// when its method returns.
type Store struct {
	// OnFailure, if set, is called when the disk first loses a write. No result is recorded after that.
	OnFailure func(error)

	path   string
	fresh  bool // the database was empty at Open
	output *os.File
	disks  []*os.File // a directory of each file system that Flush flushes

	opening sync.Mutex
	db      *bolt.DB // nil until it has been opened
	closed  bool     // set under both opening and flushing

	expiry sync.RWMutex // locked to free output, and read-locked to read it

	flushDue  atomic.Bool // FlushSoon has scheduled a flush
	flushing  sync.Mutex
	lastFlush time.Time // when the latest flush began; guarded by flushing
	failure   error
}

// Open returns the store in dir. The database itself is opened on first use, since many boots never need
// it. Flush will flush the file system of each of the other directories, in order.
func Open(dir string, fileSystems ...string) (_ *Store, err error) {
	s := &Store{path: filepath.Join(dir, dbName)}
	if s.fresh, err = isEmptyDB(s.path); s.fresh {
		err = os.WriteFile(s.path, nil, 0o600)
	}
	if err != nil {
		return nil, err
	}
	for _, dir := range fileSystems {
		disk, err := os.Open(dir)
		if err != nil {
			return nil, err
		}
		s.disks = append(s.disks, disk)
	}
	s.output, err = os.OpenFile(filepath.Join(dir, "output"), os.O_RDWR|os.O_CREATE, 0o600)
	return s, err
}

const dbName = "calls.db"

// isEmptyDB reports whether a database is missing, or a crash has interrupted its creation.
func isEmptyDB(path string) (bool, error) {
	const smallestDB = 4 * 4096
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return err == nil && info.Size() < smallestDB, err
}

// Close closes the store's files.
func (s *Store) Close() error {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.closed = true
	for _, disk := range s.disks {
		disk.Close()
	}
	if s.db == nil {
		return s.output.Close()
	}
	return errors.Join(s.db.Close(), s.output.Close())
}

// isUnused reports whether the database was empty at Open, and has not been used since.
func (s *Store) isUnused() bool {
	s.opening.Lock()
	defer s.opening.Unlock()
	return s.fresh && s.db == nil
}

// open opens the database, unless it is already open. A failure may be temporary, so the next use tries
// again.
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
	err = s.recoverPanic(func() (err error) {
		opened := func(string, int, os.FileMode) (*os.File, error) { return file, nil }
		if db, err = bolt.Open(s.path, 0o600, &bolt.Options{PageSize: 4096, OpenFile: opened}); err != nil {
			return s.openError(err)
		}
		return s.initialize(db)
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

// openError explains an error of bolt.Open. Unless a system call failed, bbolt has rejected the file.
func (s *Store) openError(err error) error {
	if _, failed := errors.AsType[unix.Errno](err); failed {
		return fmt.Errorf("open the call records: %w", err)
	}
	return s.damaged(err)
}

// initialize checks the database's format, creates its buckets, and cleans up after the previous boot.
func (s *Store) initialize(db *bolt.DB) error {
	var clean bool
	err := db.View(func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if meta == nil {
			return nil
		}
		if found := decodeNumber(meta.Get(formatKey)); found > format {
			return errkind.NewerFormat.Errorf(
				"the call records have format %d, and this waxvm reads up to %d; upgrade waxvm", found, format)
		}
		first, _ := tx.Bucket(runningBucket).Cursor().First()
		clean = first == nil && tx.Bucket(rewindsBucket) != nil // an earlier release made fewer buckets
		s.freeAfterCrash(tx)
		return nil
	})
	if err != nil || clean {
		return err
	}
	// Calls that were running when the previous boot ended keep no result, so they are reported as
	// interrupted.
	return db.Update(func(tx *bolt.Tx) error {
		_ = tx.DeleteBucket(runningBucket) // a new database has none
		return createBuckets(tx)
	})
}

func createBuckets(tx *bolt.Tx) error {
	for _, name := range [][]byte{
		metaBucket, callsBucket, idsBucket, runningBucket, outputsBucket, shellsBucket, servicesBucket, checkpointsBucket, rewindsBucket,
	} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, encodeNumber(format))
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

// FlushSoon schedules a flush of the whole disk, and does not wait for it. Requests that arrive close
// together share one flush.
func (s *Store) FlushSoon() {
	const interval = 10 * time.Millisecond
	if s.flushDue.CompareAndSwap(false, true) {
		go func() {
			s.flushing.Lock()
			last := s.lastFlush
			s.flushing.Unlock()
			time.Sleep(interval - time.Since(last))
			_ = s.Flush() // a failure goes to OnFailure
		}()
	}
}

// Flush writes out the whole disk. The kernel reports a lost write only once, and does not say whose write
// it was. So flushes run one at a time, and after one has failed, all later flushes fail.
func (s *Store) Flush() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	if s.closed {
		return os.ErrClosed
	}
	s.flushDue.Store(false)
	s.lastFlush = time.Now()
	for _, disk := range s.disks {
		if err := syncFS(int(disk.Fd())); err != nil {
			s.fail(err)
		}
	}
	return s.failure
}

// syncFS also fails if an error has made the file system read-only. Its last writes are lost then, though syncfs succeeds.
func syncFS(fd int) error {
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Syncfs(fd), unix.Fstatfs(fd, &disk)); err != nil || disk.Flags&unix.ST_RDONLY == 0 {
		return err
	}
	return unix.EROFS
}

// fail records that the disk has lost a write. The caller holds s.flushing.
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
	return s.recoverPanic(do)
}

// recoverPanic calls do, and turns a panic into an error. bbolt panics on a damaged page, and that must not
// kill the init.
func (s *Store) recoverPanic(do func() error) (err error) {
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

func encodeNumber(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// decodeNumber reverses encodeNumber. It returns zero for a missing value.
func decodeNumber(encoded []byte) uint64 {
	if len(encoded) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(encoded)
}
