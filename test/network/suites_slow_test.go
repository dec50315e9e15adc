//go:build linux && slow

package network

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// TestSlowSuitesOverABrokenLink runs other suites in the rig's remote mode; see [rig.RemoteEnv].
// If that variable is set, it is the seed.
func TestSlowSuitesOverABrokenLink(t *testing.T) {
	seed := cmp.Or(os.Getenv(rig.RemoteEnv), fmt.Sprint(rand.Uint32()))
	for _, suite := range []string{"calls", "files", "lifecycle"} {
		t.Run(suite, func(t *testing.T) { checkSuiteReport(t, runSuiteRemotely(t, suite, seed)) })
	}
}

// runSuiteRemotely runs a suite in a network namespace of its own, and returns its output.
func runSuiteRemotely(t *testing.T, suite, seed string) []byte {
	unshare := "unshare --net"
	if os.Geteuid() != 0 {
		unshare += " --map-root-user"
	}
	t.Logf("to repeat: %s=%s go test -exec '%s' ./test/%s", rig.RemoteEnv, seed, unshare, suite)
	parallel := max(2, runtime.NumCPU()/2)
	cmd := exec.CommandContext(t.Context(), "go", "test", "-v", "-count=1", "-timeout=45m", fmt.Sprint("-parallel=", parallel), "-exec", unshare, "./test/"+suite)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		cmd.Args = append(cmd.Args, "-race")
	}
	cmd.Dir, cmd.Env = rig.Root, append(os.Environ(), rig.RemoteEnv+"="+seed)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return output
}

// checkSuiteReport checks that a suite has skipped nothing, that most of it went over the link, and that the link was cut.
func checkSuiteReport(t *testing.T, output []byte) {
	if skipped := regexp.MustCompile(`--- SKIP: \S+`).FindAll(output, -1); len(skipped) > 0 {
		t.Errorf("tests were skipped: %s", skipped)
	}
	line := regexp.MustCompile(`(?m)^` + rig.RemoteReportPrefix + `(.*)$`).FindSubmatch(output)
	if line == nil {
		t.Fatal("the suite printed no report of remote mode")
	}
	var report rig.RemoteReport
	rig.Must(t, json.Unmarshal(line[1], &report))
	var local []string
	for _, ran := range regexp.MustCompile(`(?m)^--- \w+: (\S+)`).FindAllSubmatch(output, -1) {
		if name := string(ran[1]); !slices.Contains(report.Tests, name) {
			local = append(local, name)
		}
	}
	t.Logf("%d tests were remote, with %d RPCs that changed something; %d were local: %s", len(report.Tests), report.Changes, len(local), local)
	t.Logf("the link had %d resets and %d outages; %d more cuts were held off", report.Resets, report.Outages, report.Held)
	if report.Changes == 0 || len(report.Tests) <= len(local) {
		t.Error("too little went over the link")
	}
	if report.Resets == 0 {
		t.Error("no connection was cut")
	}
}
