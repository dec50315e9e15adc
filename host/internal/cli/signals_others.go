//go:build !linux

package cli

func deliverPendingSignals() {}
