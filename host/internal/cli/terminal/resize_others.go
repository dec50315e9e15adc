//go:build !linux

package terminal

import "os"

func notifyResize(chan<- os.Signal) {}
