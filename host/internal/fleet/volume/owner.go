//go:build linux

package volume

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// The owner of a session is the node that has locked the session's owner file. It writes its name through that same open file,
// so a node that has lost the lock can't write it. It empties the file before it unlocks it. So a name in a file that
// is not locked is that of a node which has died, or has been cut off.

const maxOwnerFile = 64 << 10

// An ownerRecord is the contents of an owner file.
type ownerRecord struct {
	state.Owner
	Inode uint64 `json:"inode"` // of the file, which tells it from a copy
}

// An ownerFile is the locked file of a session that this node owns.
type ownerFile struct {
	file    *os.File
	inode   uint64
	writing cond.SlowLock
	length  int // guarded by writing
}

// Own implements [state.SharedFS].
func (v *Volume) Own(ctx context.Context, dir string) (release func(), _ error) {
	unlockName, err := v.owning.Lock(ctx, dir)
	if err != nil {
		return nil, err
	}
	o, err := v.take(dir)
	if err != nil {
		unlockName()
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.owned[dir] = o
	return func() {
		v.releasing.Go(func() { // the caller must not wait for the volume
			defer unlockName()
			v.giveUp(dir, o)
		})
	}, nil
}

func (v *Volume) take(dir string) (_ *ownerFile, err error) {
	path := filepath.Join(dir, state.OwnerFile)
	file, err := v.Open(path, os.O_RDWR|os.O_CREATE)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, errkind.NotFound.Errorf("the session has just been removed")
	} else if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			unlock(file)
		}
	}()
	if err := tryLock(file, unix.Flock_t{Type: unix.F_WRLCK}); errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.ESTALE) {
		return nil, state.ErrOwned
	} else if err != nil {
		return nil, err
	}
	locked, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if named, _ := v.Stat(path); !os.SameFile(locked, named) { // its last owner has removed the session
		return nil, state.ErrOwned
	}
	o := &ownerFile{file: file, inode: locked.Sys().(*syscall.Stat_t).Ino}
	previous, length, err := readOwner(file)
	if err != nil {
		return nil, err
	}
	o.length = length
	if id := previous.Node.ID; id != "" && id != v.self.ID && previous.Inode == o.inode {
		if err := v.RemoveIfDead(id); err != nil {
			return nil, errkind.Interrupted.Errorf("can't take the session from the node %.80s yet: %v", previous.Node.Name, err)
		}
	}
	if err := os.MkdirAll(v.Local(dir), 0o700); err != nil {
		return nil, err
	}
	return o, v.write(o, nil)
}

// readOwner returns the zero record if the file is empty, or is just being written.
func readOwner(file *os.File) (record ownerRecord, length int, _ error) {
	text, err := io.ReadAll(io.NewSectionReader(file, 0, maxOwnerFile))
	if json.Unmarshal(text, &record) != nil {
		record = ownerRecord{}
	}
	return record, len(text), err
}

// write replaces the file's contents with one write. It fails if the node has lost any of its locks.
func (v *Volume) write(o *ownerFile, vm *state.OwnersVM) error {
	text, err := json.Marshal(ownerRecord{state.Owner{Node: v.self, VM: vm}, o.inode})
	if err != nil {
		return err
	}
	defer o.writing.Lock()()
	if err := v.heartbeat.checkDir(); err != nil {
		return err
	}
	o.length = max(o.length, len(text))
	err = writeThrough(o.file, append(text, bytes.Repeat([]byte(" "), o.length-len(text))...), 0)
	if err != nil && !state.IsFull(err) {
		return v.heartbeat.lose(err)
	}
	return err
}

func (v *Volume) giveUp(dir string, o *ownerFile) {
	v.mu.Lock()
	delete(v.owned, dir)
	v.mu.Unlock()
	_ = os.RemoveAll(v.Local(dir)) // it goes with the node's local directory at the latest
	if v.Lost().Err() == nil {
		_ = o.file.Truncate(0) // if this fails, the next owner takes this node for dead, and this node joins anew
	}
	unlock(o.file)
}

// Publish implements [state.SharedFS].
func (v *Volume) Publish(dir string, vm *state.OwnersVM) error {
	v.mu.Lock()
	o := v.owned[dir]
	v.mu.Unlock()
	if o == nil {
		return state.ErrOwned
	}
	return v.write(o, vm)
}

// Owner implements [state.SharedFS].
func (v *Volume) Owner(dir string) (*state.Owner, error) {
	file, err := v.Open(filepath.Join(dir, state.OwnerFile), os.O_RDONLY)
	if err == nil {
		defer file.Close()
		var owner *state.Owner
		if owner, err = ownerOf(file); err == nil {
			return owner, nil
		}
	}
	if !state.IsTransient(err) || errors.Is(err, unix.ESTALE) { // no node has had the session yet, or it has been removed
		return nil, nil
	}
	return nil, err
}

func ownerOf(file *os.File) (*state.Owner, error) {
	if locked, err := isLocked(file); !locked {
		return nil, err
	}
	record, _, err := readOwner(file)
	return &record.Owner, err
}
