//go:build linux

package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/host/internal/sparse"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

const memoryFormat = 1

// Memory is the contents of memory.json: a boot that was stopped, and the disk that it stopped with.
// It is only a cache. Whatever is wrong with it costs a cold boot, and nothing that is on the disk.
type Memory struct {
	Format  int       `json:"format"`
	Boot    vmm.Boot  `json:"boot"`
	Saved   vmm.Saved `json:"saved"`
	Disk    stamp     `json:"disk"`
	Problem string    `json:"problem,omitempty"` // in place of all that
}

// A stamp changes whenever a file does.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified_ns"`
}

func stampOf(path string) (stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	return stamp{info.Size(), info.ModTime().UnixNano()}, nil
}

func (d Dir) memoryDir() string  { return filepath.Join(string(d), "memory") }
func (d Dir) memoryFile() string { return filepath.Join(d.memoryDir(), "memory.json") }

// HasMemory reports whether there is saved memory, even if it is of no use.
func (d Dir) HasMemory() bool {
	info, err := os.Stat(d.memoryDir())
	return err == nil && info.IsDir()
}

// Size returns how many bytes the disk and the saved memory take.
func (d Dir) Size() (disk, memory int64) {
	saved := vmm.Saved{Dir: d.memoryDir()}
	return sparse.Allocated(d.Disk()), sparse.Allocated(saved.Path(vmm.RAMFile)) + sparse.Allocated(saved.Path(vmm.DevicesFile))
}

// Memory returns the saved memory. If that can't be used with the disk, the error says why.
func (d Dir) Memory() (m Memory, _ error) {
	text, err := os.ReadFile(d.memoryFile())
	if err != nil {
		return m, err
	}
	disk, err := stampOf(d.Disk())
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
	case disk != m.Disk:
		return m, errors.New("the disk has changed since the memory was saved")
	}
	return m, nil
}

// SaveMemory gives a scratch directory memory, whose files write makes in a directory of their own.
// It goes with the disk of owner, as that is once write returns.
func (d Dir) SaveMemory(owner Dir, boot vmm.Boot, write func(dir string) (vmm.Saved, error)) (err error) {
	m := Memory{Format: memoryFormat, Boot: boot}
	if err := os.Mkdir(d.memoryDir(), 0o700); err != nil {
		return err
	}
	if m.Saved, err = write(d.memoryDir()); err != nil {
		return err
	}
	if err := durable.Sync(owner.Disk()); err != nil {
		return err
	}
	if m.Disk, err = stampOf(owner.Disk()); err != nil {
		return err
	}
	return writeJSON(d.memoryFile(), m)
}

// ShareMemory gives a scratch directory, which has a copy of another's disk, links to that one's memory.
// Memory that is of no use is passed on as such, so that the copy can say why it boots without it.
func (d Dir) ShareMemory(from Dir) error {
	m, unusable := from.Memory()
	if IsTransient(unusable) {
		return unusable
	} else if unusable != nil {
		return errors.Join(os.Mkdir(d.memoryDir(), 0o700), writeJSON(d.memoryFile(), Memory{Problem: unusable.Error()}))
	}
	return d.SaveMemory(d, m.Boot, func(dir string) (vmm.Saved, error) {
		for _, name := range []string{vmm.RAMFile, vmm.DevicesFile} {
			if err := os.Link(m.Saved.Path(name), filepath.Join(dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
				return m.Saved, err
			}
		}
		return m.Saved, nil
	})
}

// SetBoot changes whose the memory in a scratch directory is.
func (d Dir) SetBoot(m Memory, boot vmm.Boot) error {
	m.Boot = boot
	return writeJSON(d.memoryFile(), m)
}

// DropMemory deletes the saved memory. It needs no room to do so, and no crash brings it back.
func (d Dir) DropMemory() error {
	return errors.Join(os.RemoveAll(d.memoryDir()), durable.Sync(string(d)))
}

// MoveMemory moves the saved memory to another directory in one step, which no crash undoes.
func (d Dir) MoveMemory(to Dir) error {
	if err := os.Rename(d.memoryDir(), to.memoryDir()); err != nil {
		return err
	}
	return errors.Join(durable.Sync(string(d)), durable.Sync(string(to)))
}
