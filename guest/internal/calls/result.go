//go:build linux

package calls

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// exitResult returns the result of a call whose program ran. If the init killed it, killCause says why.
func (c *call) exitResult(exit tenantns.Exit, wallTime time.Duration, killCause error) *pb.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := &pb.Result{
		Signal:      int32(max(exit.Status.Signal(), 0)),
		OomKills:    int32(exit.OOMKills),
		WallTime:    durationpb.New(wallTime),
		CpuTime:     durationpb.New(exit.CPUTime),
		PeakMemory:  exit.PeakMemory,
		StdoutBytes: c.out.end - c.out.stderrBytes,
		StderrBytes: c.out.stderrBytes,
	}
	killed := exit.Status.Signal() == unix.SIGKILL
	switch {
	case killed && errors.Is(killCause, errTimedOut):
		result.Outcome = pb.Outcome_OUTCOME_TIMED_OUT
	case c.interruptCause != nil:
		result.Outcome, result.Reason = pb.Outcome_OUTCOME_INTERRUPTED, c.interruptCause.Error()
	case exit.NamespacesDied:
		result.Outcome, result.Reason = pb.Outcome_OUTCOME_INTERRUPTED, "the tenant's PID 1 died"
	case killed && killCause == nil && exit.OOMKills > 0:
		result.Outcome = pb.Outcome_OUTCOME_OUT_OF_MEMORY
	case exit.Status.Signaled():
		result.Outcome = pb.Outcome_OUTCOME_SIGNALED
	default:
		result.Outcome, result.ExitCode = pb.Outcome_OUTCOME_EXITED, int32(exit.Status.ExitStatus())
	}
	return result
}

// notStartedResult returns the result of a call that ended with err before its program ran.
func (c *call) notStartedResult(err error) *pb.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case errors.Is(err, errTimedOut):
		return &pb.Result{Outcome: pb.Outcome_OUTCOME_TIMED_OUT, Signal: int32(unix.SIGKILL)}
	case errors.Is(err, errKilled):
		return &pb.Result{Outcome: pb.Outcome_OUTCOME_SIGNALED, Signal: int32(unix.SIGKILL)}
	case errors.Is(err, errWithdrawn), errors.Is(err, tenantns.ErrInterrupted):
		return &pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: err.Error()}
	case c.interruptCause != nil:
		return &pb.Result{Outcome: pb.Outcome_OUTCOME_INTERRUPTED, Reason: c.interruptCause.Error()}
	}
	result := &pb.Result{Outcome: pb.Outcome_OUTCOME_NOT_STARTED, Reason: strings.ToValidUTF8(err.Error(), "\uFFFD")}
	errno, _ := errors.AsType[unix.Errno](err)
	var step string
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		step, errno = failure.Step, unix.Errno(failure.Errno)
	}
	resource := exhaustedResource[errno]
	if errors.Is(err, tenantns.ErrNoCgroups) {
		resource = "cgroups"
	}
	switch {
	case resource != "":
		result.StartFailure, result.Reason = pb.StartFailure_START_FAILURE_EXHAUSTED, "the guest is out of "+resource+": "+result.Reason
	case step == wire.StepUser:
		result.StartFailure = pb.StartFailure_START_FAILURE_USER
	case step == wire.StepDirectory:
		result.StartFailure = pb.StartFailure_START_FAILURE_DIRECTORY
	case step == wire.StepProgram && errno == unix.ENOENT:
		result.StartFailure = pb.StartFailure_START_FAILURE_NOT_FOUND
	case step == wire.StepProgram:
		result.StartFailure = pb.StartFailure_START_FAILURE_NOT_EXECUTABLE
	}
	return result
}

// exhaustedResource names the resource that has run out when a start fails with an errno.
var exhaustedResource = map[unix.Errno]string{
	unix.ENOMEM: "memory",
	unix.EAGAIN: "processes",
	unix.EMFILE: "file descriptors",
	unix.ENFILE: "file descriptors",
	unix.ENOSPC: "disk space or terminals",
}
