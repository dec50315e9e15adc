package imagebuild

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

var buildahOutput = `[1/2] STEP 1/2: FROM localhost/a AS one
[1/2] STEP 2/2: RUN first
--> Using cache ` + strings.Repeat("1", 64) + `
--> 111111111111
[2/2] STEP 1/3: FROM one AS stage-1
[2/2] STEP 2/3: RUN second
STEP 9/9: of another build
` + "10%\r100%\r\n\x1b[31mred\x1b[0m\t\x1b]0;title\a\n" + `no line break--> 222222222222
[2/2] STEP 3/3: RUN echo ": third
last wordsError: building at STEP "RUN echo ": third": while running runtime: exit status 3
`

func logOf(t *testing.T, out io.Writer) *buildLog {
	p, err := newPlan("FROM a AS one\nRUN first\n\nFROM one\nRUN second\nRUN echo \": third\n", Options{}, testPlatform)
	if err != nil {
		t.Fatal(err)
	}
	return newBuildLog(out, p.steps)
}

func TestLogFollowsTheSteps(t *testing.T) {
	var shown strings.Builder
	log := logOf(t, &shown)
	if _, err := io.Copy(log, iotest.OneByteReader(strings.NewReader(buildahOutput))); err != nil {
		t.Fatal(err)
	}
	const want = `step 1 of 5, line 1: FROM a AS one
step 2 of 5, line 2: RUN first
  from the cache
step 3 of 5, line 4: FROM one
step 4 of 5, line 5: RUN second
  STEP 9/9: of another build
  100%
  red    \x1b]0;title\a
  no line break
step 5 of 5, line 6: RUN echo ": third
  last words
`
	if diff := cmp.Diff(want, shown.String()); diff != "" {
		t.Error(diff)
	}
	if log.current().node.StartLine != 6 || log.cause != "exit status 3" || log.lastOutput() != "  last words" {
		t.Errorf("line %d failed with %q after %q", log.current().node.StartLine, log.cause, log.lastOutput())
	}
	used := (&build{plan: &plan{steps: log.steps}, log: log}).usedImages()
	if diff := cmp.Diff([]string{"111111111111 222222222222", "111111111111 222222222222"}, used); diff != "" {
		t.Error(diff)
	}
}

func FuzzLog(f *testing.F) {
	f.Add(buildahOutput)
	f.Add(strings.Repeat("long", maxLine) + strings.Repeat("many\n", 100))
	f.Fuzz(func(t *testing.T, output string) {
		var shown strings.Builder
		log := logOf(t, &shown)
		_, _ = io.WriteString(log, output)
		if len(log.partial) >= maxLine || len(log.last) > lastLines {
			t.Errorf("the log holds %d bytes and %d lines", len(log.partial), len(log.last))
		}
		if text := log.lastOutput() + log.cause + shown.String(); strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Errorf("a control character got through: %q", text)
		}
	})
}
