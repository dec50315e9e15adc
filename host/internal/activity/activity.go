//go:build linux

// Package activity stores what a guest reports about its calls, services and harness: the lines of the session's
// activity log, and what is failing. The reports are untrusted, so their size and rate are limited, and their text is escaped.
package activity

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	maxBatch   = 256 << 10 // the bytes that one report adds to the log; its oldest lines are dropped
	maxReport  = 512 << 10 // on the wire
	maxBacklog = 64        // the batches that may wait for a follower
	// A guest may report about a MiB a second. Each report counts as at least minReportTime.
	timePerByte, minReportTime = time.Microsecond, 2 * time.Millisecond
	// failuresInterval is the least time between two writes of the failures.
	failuresInterval = 100 * time.Millisecond
)

var errFellBehind = errkind.Exhausted.Errorf("the log grew faster than it was read; follow it again")

// A Log is one session's activity log. All the session's VMs share it.
type Log struct {
	Dir    state.Dir
	Logger *slog.Logger // is warned if a report can't be stored

	mu        sync.Mutex
	followers map[chan string]context.CancelCauseFunc
}

// Watch stores a guest's reports until ctx ends or the VM is done. It returns at once if the guest's init is too old to report.
func (l *Log) Watch(ctx context.Context, guest *instance.Instance) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		stream, err := pb.NewMachineServiceClient(guest.Conn()).WatchReports(ctx, &pb.WatchReportsRequest{}, grpc.MaxCallRecvMsgSize(maxReport))
		if err == nil {
			err = l.receive(ctx, stream.Recv)
		}
		if status.Code(err) == codes.Unimplemented || !guest.Backoff(ctx) {
			return
		}
	}
}

func (l *Log) receive(ctx context.Context, next func() (*pb.WatchReportsResponse, error)) error {
	stored := l.Dir.Failures()
	for {
		report, err := next()
		if err != nil {
			return err
		}
		lines := format(report.GetLines(), time.Now())
		pause := max(time.Duration(max(proto.Size(report), len(lines)))*timePerByte, minReportTime)
		// The failures go first, so that whoever reads of one in the log finds it in the session's description too.
		if failures := failuresOf(report); !slices.Equal(failures, stored) {
			l.warn(l.Dir.SaveFailures(failures))
			stored, pause = failures, max(pause, failuresInterval)
		}
		l.append(lines)
		if !cond.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

func failuresOf(report *pb.WatchReportsResponse) (failures []state.Failure) {
	for _, f := range report.GetFailures()[:min(len(report.GetFailures()), protocol.MaxFailures)] {
		failures = append(failures, state.Failure{
			Service:   printable.Line(fmt.Sprintf("%.63s", f.GetService())),
			Count:     int(f.GetCount()),
			Time:      time.Unix(min(max(f.GetTime().GetSeconds(), 0), 1<<34), 0).UTC(),
			Reason:    printable.Line(fmt.Sprintf("%.500s", f.GetReason())),
			LastWords: printable.Lines(fmt.Sprintf("%.1024s", f.GetLastWords())),
		})
	}
	return failures
}

// format returns the newest lines that fit in maxBatch, each with the time.
func format(lines [][]byte, now time.Time) string {
	stamp := now.UTC().Format("2006-01-02T15:04:05.000Z")
	var kept []string
	size := 0
	for i, line := range slices.Backward(lines) {
		text := fmt.Sprintf("%s %s\n", stamp, printable.Line(fmt.Sprintf("%.2048s", line)))
		if size += len(text); size > maxBatch {
			kept = append(kept, fmt.Sprintf("%s %d lines were dropped, since too many came at once\n", stamp, i+1))
			break
		}
		kept = append(kept, text)
	}
	slices.Reverse(kept)
	return strings.Join(kept, "")
}

// Add logs a line that does not come from the guest.
func (l *Log) Add(line []byte) { l.append(format([][]byte{line}, time.Now())) }

func (l *Log) append(lines string) {
	if lines == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.warn(l.Dir.ActivityLog().Append(lines))
	for follower, stop := range l.followers {
		select {
		case follower <- lines:
		default:
			stop(errFellBehind)
		}
	}
}

func (l *Log) warn(err error) {
	if err != nil && !l.Dir.IsGone() {
		l.Logger.Warn("can't write the activity log", "error", err)
	}
}

// Read returns as much of the log as is kept.
func (l *Log) Read() ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Dir.ActivityLog().Read()
}

// Follow calls send with what Read returns, and then with each new batch of lines, until ctx ends.
func (l *Log) Follow(ctx context.Context, send func(lines []byte) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batches := make(chan string, maxBacklog)
	l.mu.Lock()
	lines, err := l.Dir.ActivityLog().Read()
	if l.followers == nil {
		l.followers = map[chan string]context.CancelCauseFunc{}
	}
	l.followers[batches] = stop
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.followers, batches)
	}()
	if err != nil {
		return err
	}
	for {
		if err := send(lines); err != nil {
			return err
		}
		select {
		case batch := <-batches:
			lines = []byte(batch)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
