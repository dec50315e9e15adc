//go:build linux

package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/waxvm/waxvm/proto/errkind"
)

// readRecord reads a JSON file whose field "format" may be at most newest. A missing file leaves record as it is.
// If the file is damaged, the error ends with cure.
func readRecord(fsys FS, path string, newest int, record any, cure string) error {
	text, err := fsys.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case IsTransient(err):
		return err
	case err != nil:
		return errDamaged(path, err.Error(), cure)
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF")) // a byte order mark, which some editors add
	var version struct{ Format int }
	err = json.Unmarshal(text, &version)
	if version.Format > newest {
		return errkind.NewerFormat.Errorf("%s has format %d, and this waxvm reads up to %d; upgrade waxvm", path, version.Format, newest)
	}
	if err == nil {
		err = json.Unmarshal(text, record)
	}
	if err != nil {
		return errDamaged(path, err.Error(), cure)
	}
	return nil
}

func errDamaged(path, how, cure string) error {
	return errkind.Damaged.Errorf("%s is damaged (%s); fix or restore it, or %s", path, how, cure)
}
