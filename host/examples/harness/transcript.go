package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/anthropics/anthropic-sdk-go/v2"
)

// A transcript is the conversation, kept in a file on the session's disk.
type transcript struct {
	path     string
	messages []anthropic.MessageParam
}

func (t *transcript) add(message anthropic.MessageParam) { t.messages = append(t.messages, message) }

// load reads the file, and drops any messages that were not saved.
func (t *transcript) load() error {
	t.messages = nil
	data, err := os.ReadFile(t.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // no message has had a reply yet
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &t.messages); err != nil {
		return fmt.Errorf("read %s: %w; remove it to start afresh", t.path, err)
	}
	return nil
}

// save replaces the file in one step, so a crash leaves the old transcript or the new one.
func (t *transcript) save() error {
	data, err := json.Marshal(t.messages)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(t.path), 0o700); err != nil {
		return err
	}
	draft, err := os.Create(t.path + ".new")
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	defer syscall.Sync() // makes the rename durable
	return os.Rename(draft.Name(), t.path)
}
