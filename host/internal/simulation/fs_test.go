//go:build linux

package simulation

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
)

// storageFaults are the faults that the fake file system has been told to inject.
type storageFaults struct {
	full bool
	// intercept, if set, is called before each operation, and again after each that changes something.
	// If it returns an error, the operation fails with that error.
	intercept func(p *hostProcess, op fsOp) error
}

// An fsOp is a moment at which a file operation can fail.
type fsOp struct {
	name    string // of the method
	path    string // relative to the state directory
	changes bool   // the operation changes the file system
	done    bool   // it has taken effect already
}

func (w *world) setDiskFull(full bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.storage.full = full
}

func (w *world) diskIsFull() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.storage.full
}

func (w *world) interceptStorage(intercept func(*hostProcess, fsOp) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.storage.intercept = intercept
}

// A fakeFS is the real file system as one host process sees it. It injects the world's faults, and takes
// simulated time instead of flushing. It models the death of a process, but not a power cut: nothing written is lost.
type fakeFS struct {
	real state.FS
	host *hostProcess
}

func (f fakeFS) check(op fsOp) error {
	w := f.host.world
	w.mu.Lock()
	intercept := w.storage.intercept
	w.mu.Unlock()
	path := op.path
	op.path = strings.TrimPrefix(path, w.dir+"/")
	var err error
	if intercept != nil && !f.host.isDead() {
		err = intercept(f.host, op)
	}
	f.host.waitForVolume(path)
	if f.host.isDead() {
		err = unix.EIO
	}
	if err != nil {
		return &fs.PathError{Op: op.name, Path: path, Err: err}
	}
	return nil
}

func read[T any](f fakeFS, name, path string, do func(string) (T, error)) (none T, _ error) {
	if err := f.check(fsOp{name: name, path: path}); err != nil {
		return none, err
	}
	return do(path)
}

// change does an operation that is atomic: it can fail before it takes effect, and the process can die afterwards.
func (f fakeFS) change(name, path string, do func() error) error {
	if err := f.check(fsOp{name: name, path: path, changes: true}); err != nil {
		return err
	}
	err := do()
	_ = f.check(fsOp{name: name, path: path, changes: true, done: true})
	return err
}

// allocate is change for an operation that needs free space.
func (f fakeFS) allocate(name, path string, do func() error) error {
	if f.host.world.diskIsFull() {
		return &fs.PathError{Op: name, Path: path, Err: unix.ENOSPC}
	}
	return f.change(name, path, do)
}

func (f fakeFS) wait() { f.host.world.delay(2 * time.Millisecond) }

func (f fakeFS) Stat(path string) (fs.FileInfo, error) { return read(f, "Stat", path, f.real.Stat) }
func (f fakeFS) ReadDir(path string) ([]fs.DirEntry, error) {
	return read(f, "ReadDir", path, f.real.ReadDir)
}
func (f fakeFS) ReadFile(path string) ([]byte, error) {
	return read(f, "ReadFile", path, f.real.ReadFile)
}

func (f fakeFS) Open(path string, flags int) (file *os.File, err error) {
	if filepath.Base(path) == "spare" { // the ballast would take real space
		return nil, fs.ErrPermission
	}
	open := func(path string) (*os.File, error) {
		file, err := f.real.Open(path, flags)
		if err == nil {
			f.host.noteOpenFile(file)
		}
		return file, err
	}
	if flags&os.O_EXCL == 0 {
		return read(f, "Open", path, open)
	}
	err = f.allocate("Open", path, func() (err error) {
		file, err = open(path)
		return err
	})
	return file, err
}

func (f fakeFS) WriteFile(path string, data []byte) error {
	return f.allocate("WriteFile", path, func() error { return f.real.WriteFile(path, data) })
}

func (f fakeFS) Mkdir(path string) error {
	f.wait()
	if _, err := os.Stat(path); err == nil {
		return fs.ErrExist // even on a full disk
	}
	return f.allocate("Mkdir", path, func() error { return f.real.Mkdir(path) })
}

func (f fakeFS) Link(from, to string) error {
	return f.allocate("Link", to, func() error { return f.real.Link(from, to) })
}

func (f fakeFS) Rename(from, to string) error {
	f.wait()
	return f.change("Rename", to, func() error { return f.real.Rename(from, to) })
}

func (f fakeFS) RemoveAll(path string) error {
	return f.change("RemoveAll", path, func() error { return f.real.RemoveAll(path) })
}

// Replace takes the same steps as the real one, so it can fail after the new contents are in place.
func (f fakeFS) Replace(path string, data []byte) error {
	scratch := path + ".new"
	err := f.WriteFile(scratch, data)
	if err == nil {
		err = f.Rename(scratch, path)
	}
	if err != nil {
		_ = f.RemoveAll(scratch)
		return err
	}
	return f.Sync(filepath.Dir(path))
}

func (f fakeFS) Sync(path string) error {
	f.wait()
	return f.change("Sync", path, func() error {
		_, err := os.Stat(path)
		return err
	})
}

// Flock waits in simulated time. A goroutine that blocked in the kernel would stop the bubble's clock.
func (f fakeFS) Flock(file *os.File, how int) error {
	for {
		if f.host.isDead() {
			return unix.EIO
		}
		err := f.real.Flock(file, how|unix.LOCK_NB)
		if how&unix.LOCK_NB != 0 || !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (f fakeFS) FreeSpace(string) int64 {
	if f.host.world.diskIsFull() {
		return 0
	}
	return 1 << 40
}

func (f fakeFS) FormatExt4(_ context.Context, path string) error {
	f.wait()
	return f.allocate("FormatExt4", path, func() error {
		disk, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer disk.Close()
		return writeDisk(disk, diskContents{}, false)
	})
}
