//go:build linux

package calls

// abandon deals with a running call that ends with its client, once that client has gone. It kills the call, unless the
// command asked for a hangup. The caller holds c.mu.
func (c *call) abandon() {
	// Closing a stream waits for a read in progress, and that read needs c.mu. So a hangup has its own goroutine.
	switch {
	case !c.hangsUp:
		c.kill(errKilled)
	case c.terminal != nil:
		go c.terminal.Close() // the kernel sends the SIGHUP
	default:
		go c.process.HangUp()
	}
}
