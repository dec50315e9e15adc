//go:build !linux

package vsockcmd

import "errors"

func confine() error { return errors.ErrUnsupported }
