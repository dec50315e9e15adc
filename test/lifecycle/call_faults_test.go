//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A faultRun is one session with its host and client. Its methods inject faults.
type faultRun struct {
	t       *testing.T
	process *hostProcess
	client  *host.Host
	session atomic.Pointer[host.Session] // the session, through the current client
	vmKills atomic.Int64                 // incremented before and after each kill, so it is odd during a kill
}

func (r *faultRun) cutClient() { r.process.cut(clientConn) }

func (r *faultRun) cutGuest() {
	rig.Must(r.t, r.session.Load().Wake(rig.Context(r.t))) // otherwise the cut might hit only an attempt to connect
	r.process.cut(guestConn)
}

func (r *faultRun) killHost() {
	r.process.kill()
	r.process.start()
}

// killHostAndClient closes the client while the host is down, so the host never hears of it.
func (r *faultRun) killHostAndClient() {
	r.process.kill()
	rig.CloseHost(r.t, r.client)
	r.process.start()
	r.client = r.process.connect()
	r.session.Store(rig.Session(r.t, r.client, "storm"))
}

func (r *faultRun) killVMM() {
	session := r.session.Load()
	rig.Must(r.t, session.Wake(rig.Context(r.t)))
	vmm := rig.VMMProcess(r.t, session)
	r.vmKills.Add(1)
	vmm.Kill()
	r.vmKills.Add(1)
	// Wait until the host has noticed. Otherwise the next fault might be aimed at this dead VM.
	rig.PollUntil(r.t, "the host sees its VM die", func() bool {
		vm := rig.Info(r.t, rig.AsOperator(r.t, session)).VM
		return vm == nil || vm.PID != vmm.PID
	})
}

// A faultCall copies its input to stdout, and prints the numbers from 1 to lines on stderr.
type faultCall struct {
	id             string
	input          string
	lines          int
	result         *host.Result
	stdout, stderr string
}

// try runs the call with a new Cmd. The script syncs the record of its start, so a second run shows even after a crash.
// It does not sync its last write, because waxvm must do that.
func (c *faultCall) try(ctx context.Context, s *host.Session) error {
	var stdout, stderr strings.Builder
	cmd := s.Command(ctx, "sh", "-ec", `echo $0 >>/root/ran; sync /root/ran; cat; seq $1 >&2; echo $0 >>/root/done`, c.id, fmt.Sprint(c.lines))
	cmd.ID, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.id, strings.NewReader(c.input), &stdout, &stderr
	err := cmd.Run()
	c.result, c.stdout, c.stderr = cmd.Result, stdout.String(), stderr.String()
	return err
}

// run retries a call until it has a result, as a real client would, and checks that result.
func (r *faultRun) run(ctx context.Context, c *faultCall) {
	killsBefore := r.vmKills.Load()
	err := c.try(ctx, r.session.Load())
	for c.result == nil && errors.Is(err, host.ErrClosed) && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond) // the next client is not connected yet
		err = c.try(ctx, r.session.Load())
	}
	hit := killsBefore%2 == 1 || r.vmKills.Load() != killsBefore
	switch {
	case c.result == nil, err != nil && (!hit || c.result.Outcome != host.Interrupted):
		r.t.Errorf("%s: %v (hit by a VMM kill: %t)", c.id, err, hit)
	case !strings.HasPrefix(c.input, c.stdout) || !strings.HasPrefix(rig.SeqOutput(c.lines), c.stderr):
		r.t.Errorf("%s printed what it should not have", c.id)
	case err == nil && (c.stdout != c.input || c.stderr != rig.SeqOutput(c.lines)):
		r.t.Errorf("%s succeeded with its output cut, to %d and %d bytes", c.id, len(c.stdout), len(c.stderr))
	}
}

func TestNoCallIsLostOrRepeated(t *testing.T) {
	callThroughFaults(t, 30, rig.UnlessShort(2, 1))
}

// callThroughFaults makes total calls, and injects each kind of fault perFault times among them.
func callThroughFaults(t *testing.T, total, perFault int) {
	t.Parallel()
	const seed, width = 3, 3
	random, ctx := rand.New(rand.NewPCG(seed, 0)), rig.Context(t)

	r := &faultRun{t: t, process: startHostProcess(t)}
	r.client = r.process.connect()
	r.session.Store(rig.Create(t, r.client, "storm", host.Spec{IdleTimeout: -1}))
	rig.Must(t, r.session.Load().Wake(ctx))

	// Each fault comes at a random time within a call, so first measure how long a call takes.
	began := time.Now()
	rig.Must(t, (&faultCall{id: "pace", lines: 1}).try(ctx, r.session.Load()))
	pace := time.Since(began)
	faults := []func(){r.cutClient, r.cutGuest, r.killHost, r.killHostAndClient, r.killVMM}
	plan := map[int]func(){}
	for n, i := range random.Perm(total)[:perFault*len(faults)] {
		plan[i] = faults[n%len(faults)]
	}

	var running sync.WaitGroup
	defer running.Wait()
	calls, lanes := make([]faultCall, total), make(chan struct{}, width)
	for i := range calls {
		id := fmt.Sprint("call-", i)
		calls[i] = faultCall{id: id, input: id + "\n" + rig.SeqOutput(random.IntN(20000)), lines: random.IntN(2000)}
		lanes <- struct{}{}
		running.Go(func() {
			r.run(rig.Context(t), &calls[i])
			<-lanes
		})
		if fault := plan[i]; fault != nil {
			time.Sleep(time.Duration(random.Float64() * float64(pace)))
			fault()
		}
	}
	running.Wait()
	if t.Failed() {
		return
	}
	r.killVMM() // only what is on disk counts
	checkCallsRanOnce(t, r.session.Load(), calls)
}

// checkCallsRanOnce compares each call's result with its replay, and with the traces that it left on the disk.
func checkCallsRanOnce(t *testing.T, s *host.Session, calls []faultCall) {
	ctx := rig.Context(t)
	for _, c := range calls {
		again := c
		if err := again.try(ctx, s); again.result == nil || again.result.Outcome != c.result.Outcome {
			t.Errorf("%s was %v, and on replay %v (%v)", c.id, c.result, again.result, err)
		} else if c.result.Success() && (again.stdout != c.stdout || again.stderr != c.stderr) {
			t.Errorf("%s has other output on replay", c.id)
		}
	}
	ran, done := rig.Output(t, rig.Script(t, s, "cat /root/ran")), rig.Output(t, rig.Script(t, s, "cat /root/done"))
	succeeded := 0
	for _, c := range calls {
		runs, ends := strings.Count(ran, c.id+"\n"), strings.Count(done, c.id+"\n")
		if runs > 1 || ends > 1 || c.result.Success() && runs+ends != 2 {
			t.Errorf("%s (%v) began %d times and ended %d times", c.id, c.result, runs, ends)
		}
		if c.result.Success() {
			succeeded++
		}
	}
	t.Logf("%d of %d calls succeeded", succeeded, len(calls))
	if succeeded < len(calls)*3/4 {
		t.Error("that is under three quarters")
	}
}
