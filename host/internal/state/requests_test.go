//go:build linux

package state

import (
	"errors"
	"os"
	"slices"
	"testing"
)

func TestOpenUndoesABatchThatWasCutShort(t *testing.T) {
	record, err := (Dir{OS, "testdata/format-1"}).Load()
	sessions, _ := collectionsIn(OS, t.TempDir())
	err = errors.Join(err, sessions.recover())
	put := func(name, requestID string) error {
		record.CreateRequest = requestID
		scratch, err := sessions.Scratch()
		return errors.Join(err, os.WriteFile(scratch.Disk(), nil, 0o600), sessions.Put(name, scratch, record))
	}
	err = errors.Join(err, put("old", ""), sessions.Batch("whole", []string{"finished"}, func() error { return put("finished", "whole") }, nil))
	_ = sessions.Batch("cut", []string{"half", "old", "never"}, func() error {
		err = errors.Join(err, put("half", "cut"), sessions.recover()) // as the next process would
		return nil
	}, nil)
	if names, _ := sessions.Names(); err != nil || !slices.Equal(names, []string{"finished", "old"}) {
		t.Errorf("the collection has %q (%v)", names, err)
	}
}
