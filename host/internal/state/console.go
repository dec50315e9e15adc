//go:build linux

package state

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// maxConsole is how much of the console log a reader gets, and how much trimming keeps.
const maxConsole = 1 << 20

// In a fleet, a VMM writes to a log on its own machine, so that a silent volume can't hold the VM up.
// That log starts as a copy of the stored one. Outside a fleet, the two are one file.

func (d Dir) storedConsole() string { return d.join("console.log") }
func (d Dir) consoleFile() string   { return localPath(d.fs, d.storedConsole()) }

// StoreConsole lets the other nodes of a fleet read what the VMM has written so far.
func (d Dir) StoreConsole() error {
	if d.consoleFile() == d.storedConsole() {
		return nil
	}
	log, err := d.Console(0)
	if err != nil {
		return err
	}
	return d.fs.WriteFile(d.storedConsole(), log)
}

// OpenConsole opens the log for a new boot, and returns the offset at which that boot's lines start.
func (d Dir) OpenConsole() (*os.File, int64, error) {
	d.TrimConsole()
	file, err := d.fs.Open(d.consoleFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return nil, 0, err
	}
	end, _ := file.Seek(0, io.SeekEnd)
	if end == 0 && d.consoleFile() != d.storedConsole() {
		earlier, _ := d.fs.ReadFile(d.storedConsole()) // a VM can start without the earlier lines
		written, _ := file.Write(earlier)
		end = int64(written)
	}
	return file, end, nil
}

// AdoptConsole continues the log in the file that a blank VM writes to, and returns the offset at which that VM's lines start.
func (d Dir) AdoptConsole(blank Dir) (int64, error) {
	earlier, err := d.Console(0)
	if err == nil {
		err = d.fs.WriteFile(blank.consoleFile(), earlier)
	}
	if err == nil {
		err = d.fs.Rename(blank.consoleFile(), d.consoleFile())
	}
	return int64(len(earlier)), err
}

// TrimConsole keeps the log from growing without bound. A VMM that has the log open appends to what is left.
func (d Dir) TrimConsole() {
	if info, err := d.fs.Stat(d.consoleFile()); err == nil && info.Size() > 2*maxConsole {
		if tail, err := d.Console(0); err == nil {
			_ = d.fs.WriteFile(d.consoleFile(), tail)
		}
	}
}

// Console returns the log from an offset to its end, but no more than its last MiB.
func (d Dir) Console(from int64) ([]byte, error) {
	file, err := d.fs.Open(d.consoleFile(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = d.fs.Open(d.storedConsole(), os.O_RDONLY)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(from, end-maxConsole), maxConsole))
}
