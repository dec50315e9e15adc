package cond

import "context"

// A KeyedLock is a lock for each key. The zero value is ready to use.
type KeyedLock struct {
	mu   Mutex
	held map[string]bool
}

// Lock waits until nobody else holds the key, or ctx ends.
func (l *KeyedLock) Lock(ctx context.Context, key string) (unlock func(), _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.mu.WaitUntil(ctx, func() bool { return !l.held[key] }); err != nil {
		return nil, err
	}
	if l.held == nil {
		l.held = map[string]bool{}
	}
	l.held[key] = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		l.mu.Broadcast()
	}, nil
}

// A SlowLock is a mutex that can be held while waiting for the disk. Its waiters block on a channel, so that
// simulated time passes meanwhile. The zero value is unlocked.
type SlowLock struct{ keyed KeyedLock }

// Lock waits until nobody else holds the lock.
func (l *SlowLock) Lock() (unlock func()) {
	unlock, _ = l.keyed.Lock(context.Background(), "") // fails only if the context ends
	return unlock
}
