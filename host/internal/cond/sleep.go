package cond

import (
	"context"
	"time"
)

// Sleep waits for d, and returns false if ctx ends first. If d is not positive, it returns true at once.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
