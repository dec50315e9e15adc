//go:build !linux

package durable

import (
	"errors"
	"io/fs"
	"os"
)

func createUnnamed(*os.Root, string, fs.FileMode) (*os.File, error) {
	return nil, errors.ErrUnsupported
}

func linkUnnamed(*os.Root, *os.File, string) error { return errors.ErrUnsupported }
