//go:build !linux

package main

func deliverPendingSignals() {}
