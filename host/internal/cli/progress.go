package cli

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// quickWork is how long work that counts nothing may take before a meter shows it.
const quickWork = 500 * time.Millisecond

// A meter is the line of a terminal that shows how some work is getting on.
type meter struct {
	voice *voice
	began time.Time
	step  atomic.Pointer[string]

	// These are guarded by the voice's mutex.
	bar   *mpb.Bar
	ended bool
}

// showing runs work beside a meter, if anyone is watching. The meter is wiped afterwards, unless it was completed.
func (v *voice) showing(step string, work func(*meter) error) error {
	m := &meter{voice: v, began: time.Now(), ended: v.quiet || !isTerminal(os.Stderr) || os.Getenv("TERM") == "dumb"}
	m.step.Store(&step)
	defer m.end()
	defer time.AfterFunc(quickWork, func() { m.update(func(*mpb.Bar) {}) }).Stop()
	return work(m)
}

// waiting is showing for work that has nothing to count.
func (v *voice) waiting(step string, work func() error) error {
	return v.showing(step, func(*meter) error { return work() })
}

// copying is showing for a copy. It leaves the final count on the screen.
func (v *voice) copying(work func(report func(host.CopyProgress)) error) error {
	return v.showing("copying", func(m *meter) error {
		err := work(func(p host.CopyProgress) {
			m.report(fmt.Sprintf("%d/%d files", p.Files, p.TotalFiles), p.Bytes, p.TotalBytes)
		})
		if err == nil {
			m.update(func(bar *mpb.Bar) { bar.SetTotal(-1, true) })
		}
		return err
	})
}

// report takes the bytes that a step has done, of a total that is 0 if unknown.
func (m *meter) report(step string, done, total int64) {
	m.step.Store(&step)
	m.update(func(bar *mpb.Bar) {
		bar.SetTotal(total, false)
		bar.SetCurrent(done)
	})
}

// A tally reports the bytes that are written to it as the progress of a meter's step.
type tally struct {
	meter       *meter
	done, total int64
}

func (t *tally) Write(p []byte) (int, error) {
	t.done += int64(len(p))
	t.meter.report(*t.meter.step.Load(), t.done, t.total)
	return len(p), nil
}

// update changes the bar, which appears when it is first needed.
func (m *meter) update(change func(*mpb.Bar)) {
	m.voice.mu.Lock()
	defer m.voice.mu.Unlock()
	if m.ended {
		return
	}
	if m.bar == nil {
		m.voice.screen = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
		m.bar = m.voice.screen.New(0, barIfTotal{},
			mpb.PrependDecorators(decor.Any(func(decor.Statistics) string { return printable.Line(*m.step.Load()) })),
			mpb.AppendDecorators(decor.Any(m.figures)))
	}
	change(m.bar)
}

func (m *meter) figures(s decor.Statistics) string {
	took := time.Since(m.began).Round(time.Second).String()
	switch {
	case s.Total > 0:
		return roomText(s.Current) + " of " + roomText(s.Total) + ", " + took
	case s.Current > 0:
		return roomText(s.Current) + ", " + took
	}
	return took
}

func (m *meter) end() {
	m.voice.mu.Lock()
	defer m.voice.mu.Unlock()
	if m.ended = true; m.bar != nil {
		m.bar.Abort(true) // unless it is complete
		m.voice.screen.Wait()
		m.voice.screen = nil
	}
}

// barIfTotal draws no bar for work whose end is unknown.
type barIfTotal struct{ mpb.BarFiller }

func (barIfTotal) Build() mpb.BarFiller { return barIfTotal{mpb.BarStyle().Build()} }

func (b barIfTotal) Fill(w io.Writer, s decor.Statistics) error {
	if s.Total <= 0 {
		return nil
	}
	return b.BarFiller.Fill(w, s)
}
