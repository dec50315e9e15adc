package imagebuild

import (
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const testPlatform = "linux/amd64"

func marked(image string) string { return "[" + image + "]" }

const stages = `ARG VERSION=1
ARG IMAGE=lang:${VERSION}-$TARGETARCH
FROM $IMAGE AS Build
RUN make \
  # a comment
  all
FROM --platform=linux/s390x unused AS docs
FROM base AS base
COPY --link --from=BUILD /a /a
FROM --platform=$BUILDPLATFORM base
RUN --mount=type=bind,from=0,target=/b --mount=from=tools:$VERSION,target=/t echo --from=text --link
`

func TestPlanGivesBuildahResolvedNames(t *testing.T) {
	const globals = "# escape=\\\nARG VERSION=1\nARG IMAGE=lang:${VERSION}-$TARGETARCH\n"
	for _, c := range []struct {
		name, dockerfile string
		opts             Options
		want, root       string
	}{
		{"every stage that is needed", stages, Options{}, globals + `FROM [lang:1-amd64] AS build
RUN make   all
FROM [base] AS base
COPY --from=build /a /a
FROM base AS stage-3
RUN --mount=type=bind,from=build,target=/b --mount=from=[tools:1],target=/t echo --from=text --link
`, "base"},
		{"a target and an argument", stages, Options{Target: "BUILD", Args: map[string]string{"VERSION": "2"}},
			globals + "FROM [lang:2-amd64] AS build\nRUN make   all\n", "lang:2-amd64"},
		{"another escape", "# escape=`\nFROM scratch\nCOPY a\\b `\n/\n", Options{}, "# escape=`\nFROM scratch AS stage-0\nCOPY a\\b /\n", "scratch"},
		{"a here-document", "FROM a\nCOPY <<-END /f\n\tFROM b\n\tEND\n", Options{}, "# escape=\\\nFROM [a] AS stage-0\nCOPY <<-END /f\n\tFROM b\nEND\n", "a"},
	} {
		p, err := newPlan(c.dockerfile, c.opts, testPlatform)
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if diff := cmp.Diff(c.want, p.text(len(p.steps), marked)) + cmp.Diff(c.root, p.rootImage()); diff != "" {
			t.Errorf("%s: %s", c.name, diff)
		}
	}
}

func TestPlanRefusals(t *testing.T) {
	for _, c := range []struct {
		dockerfile, target string
		line               int // zero if no instruction is to blame
		says               string
	}{
		{"", "", 1, "no instructions"},
		{"ARG A\n", "", 0, "no FROM"},
		{"RUN true\n", "", 1, "before the first FROM"},
		{"FROM a\n\nRUN one\n  two\n", "", 4, `end it with \`},
		{"FROM a\nRUN <<END\ntrue\n", "", 2, "unterminated"},
		{"FROM a b\n", "", 1, "FROM IMAGE AS NAME"},
		{"FROM a AS x\nFROM b AS X\n", "", 2, "an earlier stage has the name x"},
		{"FROM $UNSET\n", "", 1, "give its ARG a value"},
		{"FROM ${A:-\n", "", 1, "missing '}'"},
		{"FROM --platform=linux/arm64 a\n", "", 1, "run only linux/amd64"},
		{"FROM a AS x\nCOPY --from=x / /\n", "", 2, "only from an earlier stage"},
		{"FROM a AS x\nCOPY --from=y / /\nFROM b AS y\n", "x", 2, "only from an earlier stage"},
		{"FROM a AS x\nFROM b\n", "y", 0, "its stages are: x, stage-1"},
		{"ARG A=12345678\n" + strings.Repeat("ARG A=$A$A\n", 60) + "FROM $A\n", "", 11, "4096 bytes"},
		{"FROM a\n" + strings.Repeat("USER a\n", maxSteps), "", 0, "limit of 1000"},
	} {
		_, err := newPlan(c.dockerfile, Options{Target: c.target}, testPlatform)
		line := 0
		if failure, ok := errors.AsType[*StepError](err); ok {
			line = failure.Line
		}
		if !errors.Is(err, fs.ErrInvalid) || line != c.line || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.60q: got %v, want line %d and %q", c.dockerfile, err, c.line, c.says)
		}
	}
}

func TestRerunFromCountsTheStepsBefore(t *testing.T) {
	p, err := newPlan(stages, Options{}, testPlatform)
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[int]int{0: 6, 1: 0, 4: 1, 6: 1, 7: 2, 11: 5, 12: 6} {
		if got := (&build{plan: p, opts: Options{RerunFrom: line}}).unforcedSteps(); got != want {
			t.Errorf("from line %d, %d steps may come from the cache, want %d", line, got, want)
		}
	}
}

// Buildah's steps are matched to the plan's by counting, so its Dockerfile must have one instruction for each step.
func FuzzPlan(f *testing.F) {
	f.Add(stages)
	f.Add("FROM a\nRUN <<A <<-'B'\n1\nA\n\tB\nCOPY --from=\"a\" b c\n")
	f.Fuzz(func(t *testing.T, dockerfile string) {
		p, err := newPlan(dockerfile, Options{}, testPlatform)
		if err != nil {
			return
		}
		text := p.text(len(p.steps), func(string) string { return "localhost/image" })
		if again, err := newPlan(text, Options{}, testPlatform); err != nil || len(again.steps) != len(p.steps) {
			t.Errorf("%q became %q: %v", dockerfile, text, err)
		}
	})
}
