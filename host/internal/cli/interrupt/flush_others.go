//go:build !linux

package interrupt

func flushSignals() {}
