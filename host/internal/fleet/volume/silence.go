//go:build linux

package volume

import (
	"context"
	"log/slog"
	"time"
)

// LogSilences logs each time that the volume stops answering, and each time that it answers again.
// It returns when ctx ends or the node has lost its locks.
func (v *Volume) LogSilences(ctx context.Context, logger *slog.Logger) {
	for {
		last := v.heartbeat.lastBeat()
		select {
		case <-time.After(maxSilence - time.Since(last)):
		case <-v.Lost().Done():
			return
		case <-ctx.Done():
			return
		}
		if v.heartbeat.lastBeat().After(last) {
			continue
		}
		logger.Warn("the volume is silent; requests wait for it", "for", maxSilence)
		if v.WaitUntilSafe(ctx) != nil {
			return
		}
		logger.Info("the volume answers again", "after", time.Since(last).Round(time.Second))
	}
}

func (h *heartbeat) lastBeat() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last
}
