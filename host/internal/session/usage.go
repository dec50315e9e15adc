//go:build linux

package session

import (
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// A usageCounter adds up what a session uses. The host measures all of it, and asks the guest for nothing.
type usageCounter struct {
	unreadable bool // the stored totals could not be read, so they must not be replaced

	mu         sync.Mutex
	totals     state.Usage
	stored     bool // the last save succeeded
	lastEgress time.Time
}

func loadUsage(dir state.Dir) (*usageCounter, error) {
	totals, err := dir.Usage()
	if vmm.IsShortage(err) {
		return nil, err
	}
	return &usageCounter{totals: totals, unreadable: err != nil}, nil
}

// read returns the totals. They include what the VM has used up to now, unless vm is nil.
func (c *usageCounter) read(vm *activeVM) state.Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	if vm != nil {
		started := vm.Describe().Started
		c.totals.Count(state.VMUsage{Started: started, Awake: time.Since(started), CPU: vm.CPUTime()})
	}
	return c.totals
}

func (c *usageCounter) countEgress(sent, received int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Sent += int64(sent)
	c.totals.Received += int64(received)
	c.lastEgress = time.Now()
}

func (c *usageCounter) sinceEgress() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.lastEgress)
}

func (c *usageCounter) isStored() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stored
}

// saveUsage stores the session's totals. A throwaway host keeps them only in memory. Only the VM's monitor calls it.
func (s *Session) saveUsage(vm *activeVM) {
	totals := s.usage.read(vm)
	if s.env.Throwaway || s.usage.unreadable {
		return
	}
	err := s.dir.SaveUsage(totals)
	s.warn(err)
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	s.usage.stored = err == nil
}
