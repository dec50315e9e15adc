package imagebuild

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/printable"
)

const (
	maxLine   = 16 << 10 // bytes; a longer line is split
	lastLines = 20       // how many lines of output an error has
	shortID   = 12       // the digits by which Buildah names an image
)

// These match Buildah's own lines. A step's output need not end its last line, so that can come first.
var (
	stepLine   = regexp.MustCompile(`^(?:\[\d+/\d+\] )?STEP (\d+)/\d+: `)
	cachedLine = regexp.MustCompile(`^--> Using cache [0-9a-f]{64}$`)
	resultLine = regexp.MustCompile(`^(.*)--> ([0-9a-f]{12})$`)
	commitLine = regexp.MustCompile(`^(.*?)(?:\[\d+/\d+\] )?COMMIT$`)
	errorLine  = regexp.MustCompile(`^(.*?)Error: building at STEP "(?:RUN .*": while running runtime|.*?"): (.*)$`)

	// copierNoise matches what Buildah's errors about files tell of its own workings.
	copierNoise = regexp.MustCompile(`checking on sources under "[^"]*": |error during bulk transfer for copier\.request\{.*\}: |copier: \w+: |/var/lib/containers/build/`)

	colorCode = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`)
)

// A buildLog reads Buildah's output, follows which step is running, and passes on lines that are safe to show.
// A step can print lines that look like Buildah's, but that misleads only the reader of its own build.
type buildLog struct {
	mu  sync.Mutex // guards writes to out, which printIfSlow makes from another goroutine
	out io.Writer

	steps   []*step
	started int              // how many of the steps this run of Buildah has started
	shown   int              // how many of the steps an earlier run has shown
	results map[*step]string // the short ID of the image that each step gave
	cause   string           // why Buildah says that the current step failed

	partial []byte   // the line that has not ended yet
	last    []string // the current step's last lines
}

func newBuildLog(out io.Writer, steps []*step) *buildLog {
	if out == nil {
		out = io.Discard
	}
	return &buildLog{out: out, steps: steps, results: map[*step]string{}}
}

// printf prints a line of the build's own.
func (l *buildLog) printf(format string, args ...any) {
	l.print(printable.Line(fmt.Sprintf(format, args...)))
}

// printIfSlow prints a line after a few seconds, unless stop is called first.
func (l *buildLog) printIfSlow(format string, args ...any) (stop func() bool) {
	return time.AfterFunc(5*time.Second, func() { l.printf(format, args...) }).Stop
}

func (l *buildLog) print(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = io.WriteString(l.out, line+"\n") // a build goes on without its log
}

// restart prepares for a run of Buildah from the first step. Steps that have been shown are not shown again.
func (l *buildLog) restart() { l.shown, l.started = l.started, 0 }

// current returns the step that started last, or nil.
func (l *buildLog) current() *step {
	if l.started == 0 {
		return nil
	}
	return l.steps[l.started-1]
}

// lastOutput returns the current step's last lines.
func (l *buildLog) lastOutput() string {
	l.flush()
	return strings.Join(l.last, "\n")
}

func (l *buildLog) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		for piece := range slices.Chunk(line, maxLine) {
			l.partial = append(l.partial, piece...)
			if len(l.partial) >= maxLine || bytes.HasSuffix(piece, []byte("\n")) {
				l.flush()
			}
		}
	}
	return len(data), nil
}

// flush ends the current line.
func (l *buildLog) flush() {
	line := strings.TrimRight(string(l.partial), "\r\n")
	l.partial = l.partial[:0]
	line = line[strings.LastIndexByte(line, '\r')+1:] // a terminal would show only the last state of a progress bar
	line = printable.Line(strings.ReplaceAll(colorCode.ReplaceAllString(line, ""), "\t", "    "))
	if l.startsNextStep(line) {
		l.started++
		l.last, l.cause = nil, ""
		s := l.current().fail(nil)
		l.show(fmt.Sprintf("step %d of %d, line %d: %s", l.started, len(l.steps), s.Line, abbreviate(s.Instruction)))
	} else if cachedLine.MatchString(line) {
		l.show("  from the cache")
	} else if output := l.withoutStatus(line); output != "" {
		l.last = append(l.last[max(0, len(l.last)+1-lastLines):], fmt.Sprintf("  %.500s", output))
		l.show("  " + output)
	}
}

func (l *buildLog) show(line string) {
	if l.started > l.shown || l.shown == 0 {
		l.print(line)
	}
}

func (l *buildLog) startsNextStep(line string) bool {
	match := stepLine.FindStringSubmatch(line)
	if match == nil || l.started == len(l.steps) {
		return false
	}
	next := l.steps[l.started]
	return match[1] == fmt.Sprint(slices.Index(next.stage.steps, next)+1)
}

// withoutStatus notes what Buildah says of the current step at the end of a line, and returns the rest of the line.
func (l *buildLog) withoutStatus(line string) string {
	s := l.current()
	if s == nil {
		return line
	}
	if match := resultLine.FindStringSubmatch(line); match != nil {
		l.results[s] = match[2]
		return match[1]
	}
	if id := l.results[s]; id != "" && strings.HasPrefix(line, id) { // Buildah ends with the whole ID
		return ""
	}
	if match := errorLine.FindStringSubmatch(line); match != nil {
		l.cause = fmt.Sprintf("%.1000s", copierNoise.ReplaceAllString(match[2], ""))
		return match[1]
	}
	if match := commitLine.FindStringSubmatch(line); match != nil && s == s.stage.steps[len(s.stage.steps)-1] {
		return match[1]
	}
	return line
}
