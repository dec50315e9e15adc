package admission

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/waxvm/waxvm/proto/errkind"
)

// maxDelay is how long a request may be held back to keep to a rate. A client that waits for each answer is
// therefore only slowed, and a flood is refused.
const maxDelay = time.Second

// A Throttle limits how many requests are open at once, and how many start in a second. The zero value is ready to use.
type Throttle struct {
	mu      sync.Mutex
	open    int
	limiter *rate.Limiter
}

// Admit counts a request as open until release is called, and returns how long the request must wait before it starts.
// It never blocks. A negative limit means none. The errors say that the limits are whose, such as "the project".
func (t *Throttle) Admit(whose string, maxOpen, perSecond int) (delay time.Duration, release func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if maxOpen >= 0 && t.open >= maxOpen {
		return 0, nil, errkind.Exhausted.Errorf(
			"%s has %d requests open, which is its limit; close some, or ask the operator to raise --max-streams", whose, maxOpen)
	}
	if perSecond >= 0 {
		if t.limiter == nil || t.limiter.Burst() != perSecond {
			t.limiter = rate.NewLimiter(rate.Limit(perSecond), perSecond)
		}
		reservation := t.limiter.Reserve()
		if delay = reservation.Delay(); delay > maxDelay {
			reservation.Cancel()
			return 0, nil, errkind.Exhausted.Errorf(
				"%s is over its limit of %d requests a second; slow down, or ask the operator to raise --max-rate", whose, perSecond)
		}
	}
	t.open++
	return delay, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.open--
	}, nil
}
