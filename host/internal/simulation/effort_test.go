//go:build linux && !race

package simulation

const (
	defaultFaults      = 1000
	defaultFleetFaults = 40
	cutStep            = 1 // atEachCut tries every change to a file
)
