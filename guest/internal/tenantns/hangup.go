//go:build linux

package tenantns

import "golang.org/x/sys/unix"

// HangUp sends SIGHUP to the main process alone, and closes the init's ends of the standard streams.
// The signal comes first, so that the process doesn't take input that was cut short for all of it.
func (p *Process) HangUp() {
	p.main.Signal(unix.SIGHUP)
	p.main.Signal(unix.SIGCONT) // a stopped process can't act on SIGHUP
	p.Stdin.Close()
	p.Stdout.Close()
	p.Stderr.Close()
}
