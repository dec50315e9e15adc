//go:build linux && race

package simulation

// The race detector makes a world several times slower, and needs only a sample of the schedules.
// make test-quick runs without it, and so with the full numbers in effort_test.go.
const (
	defaultFaults      = 250
	defaultFleetFaults = 10
	cutStep            = 5
)
