//go:build linux

package state

import (
	"errors"
	"io/fs"
)

// A restore replaces a session's disk and its record together. The new disk first moves in beside the old one. The record
// that has NewDisk then commits. SettleDisk does the rest, and is called again before any use of the disk.
// So wherever the host is killed, the session has its old disk and record, or its new ones.

func (d Dir) newDisk() string { return d.join("new-disk.img") }

// CommitDisk makes a scratch directory's disk and a record this directory's, in one step. The caller must then call
// SettleDisk, even if CommitDisk fails, since the record can have been stored regardless.
func (d Dir) CommitDisk(scratch Dir, record Session) error {
	if err := d.fs.Sync(scratch.Disk()); err != nil {
		return err
	}
	if err := d.fs.Rename(scratch.Disk(), d.newDisk()); err != nil {
		return err
	}
	if err := d.fs.Sync(d.path); err != nil {
		return err
	}
	record.NewDisk = true
	return d.Save(record)
}

// SettleDisk takes the stored record, and makes sure that Disk is the path of the disk that belongs to it.
// It deletes a new disk that was never committed. It returns the record as it is stored then.
func (d Dir) SettleDisk(record Session) (Session, error) {
	if !record.NewDisk {
		if _, err := d.fs.Stat(d.newDisk()); err == nil {
			_ = d.fs.RemoveAll(d.newDisk()) // if this fails, the next call tries again
		}
		return record, nil
	}
	if err := d.fs.Sync(d.path); err != nil { // the record may not have been flushed
		return record, err
	}
	if err := d.fs.Rename(d.newDisk(), d.Disk()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return record, err
	}
	if err := d.fs.Sync(d.path); err != nil {
		return record, err
	}
	record.NewDisk = false
	return record, d.Save(record)
}
