package cond

import "context"

// A Counter is a number that can be awaited. The zero value is zero.
type Counter struct {
	mu    Mutex
	count int
}

// Add changes the number.
func (c *Counter) Add(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count += change
	c.mu.Broadcast()
}

// WaitForZero waits until the number is zero, or ctx ends. It reports whether it had to wait.
func (c *Counter) WaitForZero(ctx context.Context) (waited bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited = c.count > 0
	return waited, c.mu.WaitUntil(ctx, func() bool { return c.count == 0 })
}
