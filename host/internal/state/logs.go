//go:build linux

package state

import (
	"errors"
	"io/fs"
	"os"
)

// A Log is a text file that is rotated when it has reached its limit. One older file is kept.
type Log struct {
	fs    FS
	path  string
	limit int64
}

// AuditLog returns the log of the session's outbound requests and denials.
func (d Dir) AuditLog() Log { return Log{d.fs, d.join("audit.log"), 1 << 20} }

// ActivityLog returns the log of the session's calls, services and harness.
func (d Dir) ActivityLog() Log { return Log{d.fs, d.join("activity.log"), 256 << 10} }

// Append adds whole lines. Calls must not overlap.
func (l Log) Append(lines string) error {
	if info, err := l.fs.Stat(l.path); err == nil && info.Size() >= l.limit {
		if err := l.fs.Rename(l.path, l.path+".1"); err != nil {
			return err
		}
	}
	file, err := l.fs.Open(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	_, err = file.WriteString(lines)
	return errors.Join(err, file.Close())
}

// Read returns as much of the log as is kept.
func (l Log) Read() (log []byte, _ error) {
	for _, path := range []string{l.path + ".1", l.path} {
		part, err := l.fs.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		log = append(log, part...)
	}
	return log, nil
}
