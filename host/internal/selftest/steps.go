//go:build linux

package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
)

// A step has a part that is timed, and may have a check of that part's effect, which is not.
type step struct {
	name, shows string
	do, check   func(*trial, context.Context) error
}

var steps = []step{
	{"boot", "a first guest started, and ran a command as root", (*trial).boot, nil},
	{"seal", "root could not reach the init, the kernel, the raw disk or the control API", (*trial).testSeal, nil},
	{"call", "a call with an ID ran once, and its retry gave the same output", (*trial).callWithID, (*trial).checkRetry},
	{"egress", "the guest reached an allowed server on loopback, and was denied another name", (*trial).fetch, (*trial).checkDenial},
	{"pause", "the guest's memory was saved, and its VMM stopped", (*trial).pause, (*trial).checkPaused},
	{"resume", "its process was still running, and its clock was right", (*trial).wake, (*trial).checkResumed},
	{"fork", "a copy had the same process and files, and wrote to its own disk", (*trial).fork, (*trial).checkFork},
	{"sleep", "the guest shut down", (*trial).sleep, nil},
	{"wake", "a new guest had the files, and remembered the ID", (*trial).wake, (*trial).checkRetry},
}

// The scripts keep their files out of /root, which a report would shorten to ~ if that is the home of waxvm's user.

// No resolver knows these names, since .invalid is reserved.
const (
	allowedHost = "allowed.invalid"
	deniedHost  = "denied.invalid"
)

// output runs a script that must succeed, and returns what it printed.
func output(ctx context.Context, s *host.Session, id, script string) (string, error) {
	cmd := s.Command(ctx, "bash", "-c", script)
	cmd.ID = id
	printed, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*host.ExitError](err); ran {
		return "", fmt.Errorf("%s: %w, and printed %.200q", script, err, printed)
	}
	return strings.TrimSpace(string(printed)), err
}

// expect runs a script that must succeed and print want.
func expect(ctx context.Context, s *host.Session, id, script, want string) error {
	got, err := output(ctx, s, id, script)
	if err == nil && got != want {
		return fmt.Errorf("%s: printed %.200q, not %q", script, got, want)
	}
	return err
}

func (t *trial) boot(ctx context.Context) (err error) {
	if err := t.open(); err != nil {
		return err
	}
	const target = allowedHost + ":80"
	t.session, err = t.host.Create(ctx, "doctor", host.Spec{
		Allow: []string{target}, ConnectTo: map[string]string{target: t.server.address}, IdleTimeout: -1,
	})
	if err != nil {
		return err
	}
	return expect(ctx, t.session, "", "id -u", "0")
}

// forbidden lists what the tenant must not be able to do, each with the error that it must get.
var forbidden = []struct{ script, says string }{
	{"cat /proc/1/environ", "Permission denied"},
	{"cat /proc/1/mem", "Permission denied"},
	{"ls /proc/1/root/", "Permission denied"},
	{"echo 1 >/proc/sys/kernel/panic", "Permission denied"},
	{"mknod /srv/disk b 254 0", "Operation not permitted"},
	{"python3 -ISc 'import _socket as s; s.socket(s.AF_VSOCK, s.SOCK_STREAM)'", "Operation not permitted"},
}

func (t *trial) testSeal(ctx context.Context) error {
	for _, f := range forbidden {
		got, err := output(ctx, t.session, "", "! "+f.script)
		if err != nil {
			return err
		}
		if !strings.Contains(got, f.says) {
			return fmt.Errorf("%s: printed %.200q, not %q", f.script, got, f.says)
		}
	}
	return cmp.Or(
		expect(ctx, t.session, "", "kill -9 1 -1 2>/dev/null; echo done", "done"),
		expect(ctx, t.session, "", "echo still here", "still here"),
	)
}

// callWithID would print more lines if it ran again.
func (t *trial) callWithID(ctx context.Context) error {
	return expect(ctx, t.session, "once", "echo ran >>/srv/runs && cat /srv/runs", "ran")
}

func (t *trial) checkRetry(ctx context.Context) error {
	return cmp.Or(t.callWithID(ctx), expect(ctx, t.session, "", "cat /srv/runs", "ran"))
}

func (t *trial) fetch(ctx context.Context) error {
	return expect(ctx, t.session, "", "curl -fsS http://"+allowedHost, t.server.word)
}

func (t *trial) checkDenial(ctx context.Context) error {
	cmd := t.session.Command(ctx, "curl", "-fs", "http://"+deniedHost)
	if err := cmd.Run(); cmd.Result == nil {
		return err
	}
	if cmd.Result.Success() || len(cmd.Result.EgressDenied) == 0 {
		return fmt.Errorf("the guest was not denied %s: curl ended with %v", deniedHost, cmd.Result)
	}
	return nil
}

// pause first starts a process for the saved memory to keep.
func (t *trial) pause(ctx context.Context) error {
	if err := expect(ctx, t.session, "", "sleep 86400 &>/dev/null &", ""); err != nil {
		return err
	}
	return t.session.Pause(ctx)
}

func (t *trial) sleep(ctx context.Context) error { return t.session.Sleep(ctx) }
func (t *trial) wake(ctx context.Context) error  { return t.session.Wake(ctx) }

func (t *trial) checkPaused(ctx context.Context) error {
	info, err := t.session.Info(ctx)
	if err == nil && (info.State != host.Paused || info.VM != nil) {
		return fmt.Errorf("the session is %s, not paused", info.State)
	}
	return err
}

func (t *trial) checkResumed(ctx context.Context) error {
	return cmp.Or(checkMemoryKept(ctx, t.session), checkClock(ctx, t.session))
}

func checkMemoryKept(ctx context.Context, s *host.Session) error {
	info, err := s.Info(ctx)
	if err == nil && info.VM != nil && info.VM.ColdReason != "" {
		return fmt.Errorf("the guest booted without its saved memory: %s", info.VM.ColdReason)
	}
	return cmp.Or(err, expect(ctx, s, "", "pgrep -cx sleep", "1"))
}

func checkClock(ctx context.Context, s *host.Session) error {
	const slack = 2 // seconds
	before := time.Now().Unix()
	printed, err := output(ctx, s, "", "date +%s")
	if err != nil {
		return err
	}
	if seconds, _ := strconv.ParseInt(printed, 10, 64); seconds < before-slack || seconds > time.Now().Unix()+slack {
		return fmt.Errorf("the guest's clock says %.40q, and the host's says %d", printed, before)
	}
	return nil
}

func (t *trial) fork(ctx context.Context) error {
	copies, err := t.session.Fork(ctx, host.SnapshotOptions{WithMemory: true}, "doctor-copy")
	if err != nil {
		return err
	}
	t.forked = copies[0]
	return t.forked.Wake(ctx)
}

func (t *trial) checkFork(ctx context.Context) error {
	return cmp.Or(
		checkMemoryKept(ctx, t.forked),
		expect(ctx, t.forked, "", "cat /srv/runs && echo changed >/srv/runs && sync", "ran"),
		expect(ctx, t.session, "", "cat /srv/runs", "ran"),
		t.host.Remove(ctx, t.forked.Name()),
	)
}
