//go:build linux

package state

import (
	"errors"
	"os"
	"slices"
	"testing"
)

func TestOpenUndoesABatchThatWasCutShort(t *testing.T) {
	record, err := Dir("testdata/format-1").Load()
	shelf, _ := shelvesIn(t.TempDir())
	err = errors.Join(err, shelf.prepare())
	put := func(name, requestID string) error {
		record.CreateRequest = requestID
		scratch, err := shelf.Scratch()
		return errors.Join(err, os.WriteFile(scratch.Disk(), nil, 0o600), shelf.Put(name, scratch, record))
	}
	err = errors.Join(err, put("old", ""), shelf.Batch("whole", func() error { return put("finished", "whole") }))
	_ = shelf.Batch("cut", func() error {
		err = errors.Join(err, put("half", "cut"), shelf.prepare()) // as the next process would
		return nil
	})
	if names, _ := shelf.Names(); err != nil || !slices.Equal(names, []string{"finished", "old"}) {
		t.Errorf("the shelf has %q (%v)", names, err)
	}
}
