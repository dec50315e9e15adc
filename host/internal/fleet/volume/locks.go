//go:build linux

package volume

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
)

// NFS keeps a lock on a directory to one machine, and gives no exclusive lock on a read-only file. So a path is locked by way
// of a byte in one of 256 files, which its hash picks. Those files are never deleted, so there is no race with a deletion.
const locksDir = "locks"

// Lock implements [state.SharedFS].
func (v *Volume) Lock(ctx context.Context, path string, how int) (func(), error) {
	file, err := v.lock(ctx, path, how)
	if err != nil {
		return nil, err
	}
	if how == unix.LOCK_EX {
		if err := v.succeedLastHolder(file, path); err != nil {
			unlock(file)
			return nil, err
		}
	}
	return func() { unlock(file) }, nil
}

func (v *Volume) hash(path string) [sha256.Size]byte {
	return sha256.Sum256([]byte(strings.TrimPrefix(path, v.root))) // each machine may mount the volume elsewhere
}

// succeedLastHolder makes sure that the last node to hold an exclusive lock can't finish a change, if that node has lost the lock.
// Each holder leaves its ID in the lock's file, in a cell that the path's hash picks.
func (v *Volume) succeedLastHolder(file *os.File, path string) error {
	const cellSize, cells = 32, 4096
	sum := v.hash(path)
	offset := cellSize * (1 + int64(binary.BigEndian.Uint16(sum[9:]))%cells) // heartbeats write to the first
	cell := make([]byte, cellSize)
	if _, err := file.ReadAt(cell, offset); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	last := string(bytes.TrimRight(cell, "\x00"))
	if last == v.self.ID {
		return nil
	} else if isNodeID(last) {
		if err := v.RemoveIfDead(last); err != nil {
			return err
		}
	}
	clear(cell)
	copy(cell, v.self.ID)
	if err := writeThrough(file, cell, offset); err != nil && !state.IsFull(err) { // a removal must work on a full volume
		return v.heartbeat.lose(err)
	}
	return nil
}

func (v *Volume) lock(ctx context.Context, path string, how int) (*os.File, error) {
	sum := v.hash(path)
	file, err := v.Open(filepath.Join(v.root, locksDir, fmt.Sprintf("%02x", sum[0])), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(binary.BigEndian.Uint64(sum[1:]) >> 2), Len: 1}
	if how&unix.LOCK_EX != 0 {
		lock.Type = unix.F_WRLCK
	}
	// A wait in the kernel can't be canceled, and NFS would only poll for it, more slowly.
	err = tryLock(file, lock)
	for delay := time.Millisecond; errors.Is(err, unix.EWOULDBLOCK) && how&unix.LOCK_NB == 0; delay = min(2*delay, 50*time.Millisecond) {
		select {
		case <-time.After(delay):
			err = tryLock(file, lock)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// tryLock takes a lock that belongs to the open file, as one from flock does. If it is taken, the error is EWOULDBLOCK.
func tryLock(file *os.File, lock unix.Flock_t) error {
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	return nil
}

// isLocked reports whether another open file has an exclusive lock on any part of a file.
func isLocked(file *os.File) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
		return false, &fs.PathError{Op: "test the lock of", Path: file.Name(), Err: err}
	}
	return lock.Type != unix.F_UNLCK, nil
}

func unlock(file *os.File) {
	// A child between fork and exec shares the descriptor, so closing it might not release the lock yet.
	_ = tryLock(file, unix.Flock_t{Type: unix.F_UNLCK})
	file.Close()
}
