//go:build linux

package calls

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/guest/internal/reports"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxLastWords = 1024
	// recoveryTime is how long a run must last before its service no longer counts as failing.
	recoveryTime = time.Minute
)

// title names the call in the activity log.
func (c *call) title() string {
	switch {
	case c.isHarness():
		return "harness"
	case c.service:
		return "service " + c.key.id
	case c.turn != nil:
		return fmt.Sprintf("turn %q", c.key.id)
	}
	return fmt.Sprintf("call %q", c.key.id)
}

// reportStart logs the start of a call that has an ID.
func (c *call) reportStart(command *pb.Command) {
	if c.turn != nil {
		c.server.reports.Logf("%s started: %.2048s", c.title(), command.GetMessage())
	} else {
		c.server.reports.Logf("%s started: %.2048s", c.title(), bytes.Join(command.GetArgs(), []byte(" ")))
	}
}

// reportEnd logs the end of a call that has an ID, or of the harness. If that is a failure, it tells the host so.
func (c *call) reportEnd(result *pb.Result) {
	if c.key.id == "" && !c.isHarness() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHarness() {
		c.harness.flushLog()
	}
	c.server.reports.Logf("%s ended: %s", c.title(), describe(result))
	if !c.hasFailed(result) {
		return
	}
	if !c.isHarness() { // the harness's output is in the log already, or in a turn
		lines := reports.Lines{Outbox: c.server.reports, Prefix: c.title() + ": "}
		lines.Add(c.lastWords)
		lines.Flush()
	}
	c.server.reports.Fail(&pb.Failure{
		Service: c.key.id, Time: timestamppb.Now(), Reason: fmt.Sprintf("%.500s", describe(result)),
		LastWords: strings.ToValidUTF8(strings.TrimSpace(string(c.lastWords)), "\uFFFD"),
	})
}

// hasFailed reports whether a result is the failure of a service or of the harness. It is not if the operator has ended
// the run, or has been told at once that the service can't start. The caller holds c.mu.
func (c *call) hasFailed(result *pb.Result) bool {
	succeeded := result.GetOutcome() == pb.Outcome_OUTCOME_EXITED && result.GetExitCode() == 0
	switch {
	case !c.service || c.wasKilled() || c.interruptCause != nil || c.disableIfStartFails && !c.started:
		return false
	case c.isHarness():
		return !c.harness.endedByInterrupt() && (!succeeded || !c.harness.hadTurn)
	}
	return !succeeded || c.restartable
}

// watchRecovery clears a service's earlier failures once this run has lasted long enough, unless stop is called first.
func (c *call) watchRecovery() (stop func() bool) {
	if !c.service {
		return func() bool { return false }
	}
	return time.AfterFunc(recoveryTime, func() { c.server.reports.Clear(c.key.id) }).Stop
}

// keepLastWords takes the next piece of a service's output. The caller holds c.mu.
func (c *call) keepLastWords(data []byte) {
	c.lastWords = append(c.lastWords, data[max(0, len(data)-maxLastWords):]...)
	c.lastWords = c.lastWords[max(0, len(c.lastWords)-maxLastWords):]
}

// describe says how a call ended, for people.
func describe(result *pb.Result) string {
	switch result.GetOutcome() {
	case pb.Outcome_OUTCOME_EXITED:
		return fmt.Sprint("exit status ", result.GetExitCode())
	case pb.Outcome_OUTCOME_SIGNALED:
		return fmt.Sprint("signal: ", unix.Signal(result.GetSignal()))
	case pb.Outcome_OUTCOME_TIMED_OUT:
		return "timed out"
	case pb.Outcome_OUTCOME_OUT_OF_MEMORY:
		return "out of memory"
	case pb.Outcome_OUTCOME_NOT_STARTED:
		return "could not start: " + result.GetReason()
	default:
		return "interrupted: " + result.GetReason()
	}
}
