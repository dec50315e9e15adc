package stderrlog

import "io"

// Writer returns a writer that writes to w, and reports the bytes written so far as progress.
func (p *Progress) Writer(w io.Writer) io.Writer { return io.MultiWriter(w, &counter{progress: p}) }

// Reader returns a reader that reads from r, and reports the bytes read so far as progress.
func (p *Progress) Reader(r io.Reader) io.Reader { return io.TeeReader(r, &counter{progress: p}) }

// ReadSeeker is [Progress.Reader] for a file of a known size. It reports the offset in the file.
func (p *Progress) ReadSeeker(file io.ReadSeeker, size int64) io.ReadSeeker {
	c := &counter{progress: p, total: size}
	return countingFile{Reader: io.TeeReader(file, c), file: file, counter: c}
}

// A counter reports the number of bytes written to it.
type counter struct {
	progress    *Progress
	done, total int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.done += int64(len(p))
	c.progress.Report(*c.progress.step.Load(), c.done, c.total)
	return len(p), nil
}

type countingFile struct {
	io.Reader
	file    io.Seeker
	counter *counter
}

func (f countingFile) Seek(offset int64, whence int) (int64, error) {
	at, err := f.file.Seek(offset, whence)
	f.counter.done = at
	return at, err
}
