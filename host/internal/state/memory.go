//go:build linux

package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

const memoryFormat = 1

// Memory is the contents of memory.json. It describes a boot that was saved, and the disk as it was then.
// Saved memory is only a cache. If it is unusable, the session boots cold and loses nothing that is on its disk.
type Memory struct {
	Format int       `json:"format"`
	Boot   vmm.Boot  `json:"boot"`
	Saved  vmm.Saved `json:"saved"`
	Disk   stamp     `json:"disk"`
	// Superblock is set in a fleet; see [Dir.hasSameSuperblock].
	Superblock uint32 `json:"superblock_crc32,omitempty"`
	Problem    string `json:"problem,omitempty"` // if set, why the memory is unusable
}

// Version tells this saved memory from any other that the session has had.
func (m Memory) Version() string { return fmt.Sprint(m.Boot.ID, " ", m.Disk.Modified) }

// A stamp identifies one version of a file.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified_ns"`
}

func (d Dir) diskStamp() (stamp, error) {
	info, err := d.fs.Stat(d.Disk())
	if err != nil {
		return stamp{}, err
	}
	return stamp{info.Size(), info.ModTime().UnixNano()}, nil
}

// DiskSize returns the disk's size in bytes, holes included, or zero if it can't tell.
func (d Dir) DiskSize() int64 {
	disk, _ := d.diskStamp()
	return disk.Size
}

func (d Dir) memoryDir() string  { return d.join("memory") }
func (d Dir) memoryFile() string { return filepath.Join(d.memoryDir(), "memory.json") }

// HasMemory reports whether there is saved memory, usable or not.
func (d Dir) HasMemory() (bool, error) { return d.isDir(d.memoryDir()) }

// BootMemory returns the memory of the boot that is running or saved, or zero. An update may have changed the session's since.
func (d Dir) BootMemory() int64 {
	saved, _ := d.Memory()
	running, _ := d.runningBoot()
	return max(running.Memory, saved.Boot.Memory)
}

// NeededMemory returns the memory that waking the session takes, or zero if the session can't be read.
func (d Dir) NeededMemory() int64 {
	record, _ := d.Load()
	saved, _ := d.Memory()
	return max(record.Memory, saved.Boot.Memory)
}

// Size returns how many bytes the disk and the saved memory take.
func (d Dir) Size() (disk, memory int64) {
	saved := vmm.Saved{Dir: d.memoryDir()}
	return sparse.Allocated(d.Disk()), sparse.Allocated(saved.Path(vmm.RAMFile)) + sparse.Allocated(saved.Path(vmm.DevicesFile))
}

// Memory returns the saved memory. If it can't be used with the disk, the error says why.
func (d Dir) Memory() (m Memory, _ error) {
	text, err := d.fs.ReadFile(d.memoryFile())
	if err != nil {
		return m, err
	}
	disk, err := d.diskStamp()
	if IsTransient(err) {
		return m, err
	}
	err = json.Unmarshal(text, &m)
	m.Saved.Dir = d.memoryDir()
	switch {
	case m.Problem != "":
		return m, errors.New(m.Problem)
	case m.Format > memoryFormat:
		return m, fmt.Errorf("a newer waxvm saved the memory, in format %d", m.Format)
	case err != nil || m.Format < 1 || m.Boot.ID == "" || len(m.Boot.Images) == 0 || !images.AreDigests(m.Boot.Images):
		return m, fmt.Errorf("%s is damaged", d.memoryFile())
	case disk == m.Disk:
		return m, nil
	}
	if same, err := d.hasSameSuperblock(m); IsTransient(err) {
		return m, err
	} else if !same || disk.Size != m.Disk.Size {
		return m, errors.New("the disk has changed since the memory was saved")
	}
	return m, nil
}

// hasSameSuperblock is a second opinion on whether a disk has changed. An NFS server can change a file's time by itself,
// while a client has a delegation. Whatever mounts or repairs a disk changes its superblock.
func (d Dir) hasSameSuperblock(m Memory) (bool, error) {
	if m.Superblock == 0 {
		return false, nil
	}
	sum, err := d.superblockSum()
	return sum == m.Superblock, err
}

func (d Dir) superblockSum() (uint32, error) {
	disk, err := d.fs.Open(d.Disk(), os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer disk.Close()
	firstBlock := make([]byte, 4096)
	_, err = disk.ReadAt(firstBlock, 0)
	return crc32.ChecksumIEEE(firstBlock), err
}

// SaveMemory stores saved memory in a scratch directory. The function write must put the VMM's files in dir.
// The memory can be restored only with owner's disk, in the state that the disk has when write returns.
func (d Dir) SaveMemory(owner Dir, boot vmm.Boot, write func(dir string) (vmm.Saved, error)) (err error) {
	m := Memory{Format: memoryFormat, Boot: boot}
	if err := d.fs.Mkdir(d.memoryDir()); err != nil {
		return err
	}
	if m.Saved, err = write(d.memoryDir()); err != nil {
		return err
	}
	if err := d.fs.Sync(owner.Disk()); err != nil {
		return err
	}
	if m.Disk, err = owner.diskStamp(); err != nil {
		return err
	}
	if _, shared := d.fs.(SharedFS); shared {
		if m.Superblock, err = owner.superblockSum(); err != nil {
			return err
		}
	}
	return writeJSON(d.fs, d.memoryFile(), m)
}

// ShareMemory gives a scratch directory hard links to another directory's saved memory. The scratch directory must
// already have a copy of that directory's disk. If the memory is unusable, ShareMemory stores the reason instead,
// for the copy to report when it boots.
func (d Dir) ShareMemory(from Dir) error {
	m, unusable := from.Memory()
	if IsTransient(unusable) {
		return unusable
	} else if unusable != nil {
		return d.NoteUnusableMemory(unusable)
	}
	return d.SaveMemory(d, m.Boot, func(dir string) (vmm.Saved, error) {
		for _, name := range []string{vmm.RAMFile, vmm.DevicesFile} {
			if err := d.fs.Link(m.Saved.Path(name), filepath.Join(dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
				return m.Saved, err
			}
		}
		return m.Saved, nil
	})
}

// NoteUnusableMemory gives a scratch directory that has no saved memory the reason for that, for the copy to report when it boots.
func (d Dir) NoteUnusableMemory(why error) error {
	return errors.Join(d.fs.Mkdir(d.memoryDir()), writeJSON(d.fs, d.memoryFile(), Memory{Problem: why.Error()}))
}

// SetBoot assigns the memory in a scratch directory to another boot.
func (d Dir) SetBoot(m Memory, boot vmm.Boot) error {
	m.Boot = boot
	return writeJSON(d.fs, d.memoryFile(), m)
}

// DropMemory deletes the saved memory durably, so a crash can't bring it back. It needs no free space.
func (d Dir) DropMemory() error {
	return errors.Join(d.fs.RemoveAll(d.memoryDir()), d.fs.Sync(d.path))
}

// MoveMemory moves the saved memory to another directory, atomically and durably.
// It reports whether the memory has moved. The memory can have moved even if MoveMemory returns an error.
func (d Dir) MoveMemory(to Dir) (moved bool, _ error) {
	if err := d.fs.Rename(d.memoryDir(), to.memoryDir()); err != nil {
		return false, err
	}
	return true, errors.Join(d.fs.Sync(d.path), d.fs.Sync(to.path))
}
