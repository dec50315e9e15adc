package flagtype

import "golang.org/x/sys/unix"

// signalNumber returns the number of a signal such as SIGTERM, or 0 if the name is unknown.
func signalNumber(name string) int { return int(unix.SignalNum(name)) }
