//go:build linux

package e2b

import (
	"bytes"
	"encoding/xml"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// sdkPython returns the system's Python, with the SDKs.
func sdkPython() (string, error) {
	return fixture.Venv("e2b-python", "python3", "-r", "python/sdk.txt")
}

// A testRun is a command that runs one file of tests, and writes a report in JUnit's XML.
type testRun struct {
	*exec.Cmd
	t      *testing.T
	report string
	output bytes.Buffer
}

func (s *server) reportFile() string { return filepath.Join(s.Home, "report.xml") }

func (s *server) newRun(dir string, args ...string) *testRun {
	run := &testRun{Cmd: s.client(args...), t: s.T, report: s.reportFile()}
	run.Dir, run.Stdout, run.Stderr = dir, &run.output, &run.output
	return run
}

// pytest returns a run of python/test_AREA.py.
func (s *server) pytest(python, area string) *testRun {
	return s.newRun("python", python, "-B", "-m", "pytest", "--junitxml="+s.reportFile(), "test_"+area+".py")
}

// A tally counts the tests of a run by their outcome.
type tally struct{ passed, failedAsExpected int }

// finish waits for a run that has started. It fails the test unless each test ran, and passed or failed as expected.
func (run *testRun) finish() (counts tally) {
	t := run.t
	if err := run.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &run.output)
	}
	type testCase struct {
		Name    string `xml:"name,attr"`
		Skipped *struct {
			Type string `xml:"type,attr"`
		} `xml:"skipped"`
	}
	var report struct {
		OfNode   []testCase `xml:"testcase"`
		OfPytest []testCase `xml:"testsuite>testcase"`
	}
	rig.Must(t, xml.Unmarshal([]byte(rig.ReadText(t, run.report)), &report))
	for _, test := range append(report.OfNode, report.OfPytest...) {
		switch {
		case test.Skipped == nil:
			counts.passed++
		case test.Skipped.Type == "pytest.xfail":
			counts.failedAsExpected++
		default:
			t.Errorf("%s was skipped", test.Name)
		}
	}
	if counts.passed == 0 {
		t.Errorf("no test ran:\n%s", &run.output)
	}
	t.Logf("%d passed, and %d failed as expected", counts.passed, counts.failedAsExpected)
	return counts
}
