//go:build !linux

package flagtype

// signalNumber knows no names on this system, whose numbers differ from a guest's.
func signalNumber(string) int { return 0 }
