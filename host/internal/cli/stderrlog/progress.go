package stderrlog

import (
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// showAfter is how long work may run without reporting progress before its bar appears anyway.
const showAfter = 500 * time.Millisecond

// A Progress is one line of the terminal that shows a step's name, its bytes so far and the time that has passed.
type Progress struct {
	logger *Logger
	began  time.Time
	step   atomic.Pointer[string]

	// These are guarded by the logger's mutex.
	bar    *mpb.Bar // nil until the line is first drawn
	hidden bool
}

// WithProgress runs work, and shows its progress if stderr is a terminal and the logger is not quiet.
// The line is erased afterwards, unless work has called [Progress.Complete].
func (l *Logger) WithProgress(step string, work func(*Progress) error) error {
	p := &Progress{logger: l, began: time.Now(), hidden: l.Quiet || !terminal.Is(os.Stderr) || os.Getenv("TERM") == "dumb"}
	p.step.Store(&step)
	defer p.hide()
	timer := time.AfterFunc(showAfter, func() { p.draw(func(*mpb.Bar) {}) })
	defer timer.Stop()
	return work(p)
}

// WithStatus is [Logger.WithProgress] for work that has no bytes to count.
func (l *Logger) WithStatus(step string, work func() error) error {
	return l.WithProgress(step, func(*Progress) error { return work() })
}

// Report sets the step's name and the number of bytes that are done. The total is 0 if it is unknown.
func (p *Progress) Report(step string, done, total int64) {
	p.step.Store(&step)
	p.draw(func(bar *mpb.Bar) {
		bar.SetTotal(total, false)
		bar.SetCurrent(done)
	})
}

// Complete leaves the last report on the screen.
func (p *Progress) Complete() {
	p.draw(func(bar *mpb.Bar) { bar.SetTotal(-1, true) })
}

// draw applies a change to the bar, and creates the bar on first use.
func (p *Progress) draw(change func(*mpb.Bar)) {
	p.logger.mu.Lock()
	defer p.logger.mu.Unlock()
	if p.hidden {
		return
	}
	if p.bar == nil {
		p.logger.renderer = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
		p.bar = p.logger.renderer.New(0, barIfTotal{},
			mpb.PrependDecorators(decor.Any(func(decor.Statistics) string { return printable.Line(*p.step.Load()) })),
			mpb.AppendDecorators(decor.Any(p.figures)))
	}
	change(p.bar)
}

// figures returns the text to the right of the bar.
func (p *Progress) figures(s decor.Statistics) string {
	took := time.Since(p.began).Round(time.Second).String()
	switch {
	case s.Total > 0:
		return bytesize.Rounded(s.Current) + " of " + bytesize.Rounded(s.Total) + ", " + took
	case s.Current > 0:
		return bytesize.Rounded(s.Current) + ", " + took
	}
	return took
}

func (p *Progress) hide() {
	p.logger.mu.Lock()
	defer p.logger.mu.Unlock()
	p.hidden = true
	if p.bar != nil {
		p.bar.Abort(true) // does nothing to a bar that is complete
		p.logger.renderer.Wait()
		p.logger.renderer = nil
	}
}

// barIfTotal draws a bar only if the total is known.
type barIfTotal struct{ mpb.BarFiller }

func (barIfTotal) Build() mpb.BarFiller { return barIfTotal{mpb.BarStyle().Build()} }

func (b barIfTotal) Fill(w io.Writer, s decor.Statistics) error {
	if s.Total <= 0 {
		return nil
	}
	return b.BarFiller.Fill(w, s)
}
