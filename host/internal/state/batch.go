//go:build linux

package state

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/durable"
)

// batchPrefix starts the name of a file that holds the id of a request which is naming several sessions.
const batchPrefix = ".batch-"

// Batch calls put, which names several sessions that have the same request id. If this process dies
// before put returns, the next Open removes them all.
func (s Shelf) Batch(requestID string, put func() error) error {
	marker := filepath.Join(s.path, batchPrefix+rand.Text())
	if err := durable.Replace(marker, []byte(requestID)); err != nil {
		return err
	}
	return errors.Join(put(), os.Remove(marker), durable.Sync(s.path))
}

// undoBatch removes what an unfinished batch had named, and then its marker.
func (s Shelf) undoBatch(marker string) error {
	requestID, err := os.ReadFile(marker)
	if err != nil {
		return err
	}
	names, err := s.Names()
	for _, name := range names {
		if s.MadeBy(name, string(requestID)) {
			err = errors.Join(err, s.Remove(name))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(marker)
}
