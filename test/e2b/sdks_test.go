//go:build linux && e2b

package e2b

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// An area is a file of tests: python/test_NAME.py, and typescript/NAME.test.ts unless it is only for Python.
type area struct {
	name       string
	image      string // the stock image of its sandboxes
	pythonOnly bool
	// prepare can add to a run before it starts. If it returns a function, that is called while the run goes on.
	prepare func(*server, *testRun) (during func())
}

var areas = []area{
	{name: "templates", image: "e2b-base", prepare: startRegistry},
	{name: "interpreter", image: "e2b-code-interpreter"},
	{name: "desktop", image: "e2b-desktop"},
	{name: "pausing", image: "e2b-base"},
	{name: "sandboxes", image: "e2b-base"},
	{name: "network", image: "e2b-base", prepare: startUpstream},
	{name: "ports", image: "e2b-base"},
	{name: "commands", image: "e2b-base"},
	{name: "reconnecting", image: "e2b-base"},
	{name: "terminals", image: "e2b-base"},
	{name: "files", image: "e2b-base"},
	{name: "refusals", image: "e2b-base"},
	{name: "async", image: "e2b-base", pythonOnly: true},
	{name: "restart", image: "e2b-base", pythonOnly: true, prepare: offerRestarts},
	{name: "keys", image: "e2b-base", pythonOnly: true},
}

// frameworks are the suites that other projects publish for their sandboxes. Each runs through its adapter for E2B.
var frameworks = []struct {
	name    string
	routing routing
	want    tally
}{
	{"langchain", byHeader, tally{passed: 86}}, // its 85, and its check that none of them is overridden
	{"inspect", byName, tally{passed: 41, failedAsExpected: 9}},
}

// TestSDKs has the part "guide", a part for each framework, such as "inspect", and one for each area, language and
// routing, such as "files-python-header".
func TestSDKs(t *testing.T) {
	var chosen int
	part := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			chosen++
			t.Parallel()
			test(t)
		})
	}
	for _, framework := range frameworks {
		part(framework.name, func(t *testing.T) {
			python, err := frameworksPython()
			rig.Must(t, err)
			run := startWithStock(t, framework.routing, "e2b-base").pytest(python, framework.name)
			rig.Must(t, run.Start())
			if got := run.finish(); got != framework.want {
				t.Errorf("got %+v, want %+v", got, framework.want)
			}
		})
	}
	part("guide", followGuide)
	for _, a := range areas {
		for _, r := range []routing{byHeader, byName} {
			part(a.name+"-python-"+r.name, func(t *testing.T) { a.test(t, r, (*server).pythonArea) })
			if !a.pythonOnly {
				part(a.name+"-typescript-"+r.name, func(t *testing.T) { a.test(t, r, (*server).typeScriptArea) })
			}
		}
	}
	if chosen == 0 {
		t.Error(`RUN matches no part, such as "inspect" or "files-python-header"`)
	}
}

func (a area) test(t *testing.T, r routing, newRun func(s *server, area string) *testRun) {
	s := startWithStock(t, r, a.image)
	run := newRun(s, a.name)
	var during func()
	if a.prepare != nil {
		during = a.prepare(s, run)
	}
	rig.Must(t, run.Start())
	if during != nil {
		during()
	}
	run.finish()
}
