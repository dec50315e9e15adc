package rootfs

import (
	"io"
	"time"
)

// A progressReporter reports a build's progress, on the build's own goroutine.
type progressReporter struct {
	report   func(Progress) // may be nil
	step     string
	measure  func() (done, total int64) // nil for a step that has no size
	reported time.Time
}

// start ends the current step and begins another.
func (r *progressReporter) start(step string, measure func() (done, total int64)) {
	if r.measure != nil {
		r.send()
	}
	r.step, r.measure = step, measure
	r.send()
}

// tick sends a report if one is due.
func (r *progressReporter) tick() {
	if r.report != nil && time.Since(r.reported) >= 100*time.Millisecond {
		r.send()
	}
}

func (r *progressReporter) send() {
	if r.report == nil {
		return
	}
	p := Progress{Step: r.step}
	if r.measure != nil {
		p.Done, p.Total = r.measure()
	}
	r.report(p)
	r.reported = time.Now()
}

// A progressReader sends the reports that come due while it is read.
type progressReader struct {
	io.Reader
	progress *progressReporter
}

func (r progressReader) Read(p []byte) (int, error) {
	r.progress.tick()
	return r.Reader.Read(p)
}
