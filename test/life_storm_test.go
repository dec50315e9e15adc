//go:build linux

package test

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
)

// A storm is one session, a client of it, and the faults that befall them.
type storm struct {
	t       *testing.T
	process *hostProcess
	client  *host.Host
	session atomic.Pointer[host.Session] // the living client's
	vmKills atomic.Int64                 // twice the number of kills, and odd during one
}

func (s *storm) cutClient() { s.process.cut(clientLink) }

func (s *storm) cutGuest() {
	must(s.t, s.session.Load().Wake(testContext(s.t))) // or the cut might take a mere attempt to connect
	s.process.cut(guestLink)
}

func (s *storm) killHost() {
	s.process.kill()
	s.process.start()
}

// killHostAndClient ends the client while it has nobody to say goodbye to.
func (s *storm) killHostAndClient() {
	s.process.kill()
	must(s.t, s.client.Close())
	s.process.start()
	s.client = s.process.connect()
	s.session.Store(sessionNamed(s.t, s.client, "storm"))
}

func (s *storm) killVMM() {
	session := s.session.Load()
	must(s.t, session.Wake(testContext(s.t)))
	vmm := holdVMM(s.t, session)
	s.vmKills.Add(1)
	vmm.kill()
	s.vmKills.Add(1)
	// The host must have noticed, or the next fault might be aimed at this VM.
	pollUntil(s.t, "the host sees its VM die", func() bool {
		vm := infoOf(s.t, session).VM
		return vm == nil || vm.PID != vmm.pid
	})
}

// A stormCall copies its input to stdout, and counts on stderr.
type stormCall struct {
	id             string
	input          string
	lines          int
	result         *host.Result
	stdout, stderr string
}

// try runs the call with a new Cmd. Its start is synced, so that a second run would show even after
// a crash. Its last write is not: putting that on disk is waxvm's job.
func (c *stormCall) try(ctx context.Context, s *host.Session) error {
	var stdout, stderr strings.Builder
	cmd := s.Command(ctx, "sh", "-ec", `echo $0 >>/root/ran; sync /root/ran; cat; seq $1 >&2; echo $0 >>/root/done`, c.id, fmt.Sprint(c.lines))
	cmd.ID, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.id, strings.NewReader(c.input), &stdout, &stderr
	err := cmd.Run()
	c.result, c.stdout, c.stderr = cmd.Result, stdout.String(), stderr.String()
	return err
}

// run sees a call through as a real client would, and checks what it is told.
func (s *storm) run(ctx context.Context, c *stormCall) {
	killsBefore := s.vmKills.Load()
	err := c.try(ctx, s.session.Load())
	for ; c.result == nil && errors.Is(err, host.ErrClosed) && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		err = c.try(ctx, s.session.Load())
	}
	hit := killsBefore%2 == 1 || s.vmKills.Load() != killsBefore
	switch {
	case c.result == nil, err != nil && (!hit || c.result.Outcome != host.Interrupted):
		s.t.Errorf("%s: %v (hit by a VMM kill: %t)", c.id, err, hit)
	case !strings.HasPrefix(c.input, c.stdout) || !strings.HasPrefix(seqOutput(c.lines), c.stderr):
		s.t.Errorf("%s printed what it should not have", c.id)
	case err == nil && (c.stdout != c.input || c.stderr != seqOutput(c.lines)):
		s.t.Errorf("%s succeeded with its output cut, to %d and %d bytes", c.id, len(c.stdout), len(c.stderr))
	}
}

func TestNoCallIsLostOrRepeated(t *testing.T) {
	callThroughFaults(t, unlessShort(60, 40), unlessShort(2, 1))
}

// callThroughFaults makes so many calls in total, and strikes so many times with each kind of fault.
func callThroughFaults(t *testing.T, total, perFault int) {
	t.Parallel()
	const seed, width = 3, 3
	random, ctx := rand.New(rand.NewPCG(seed, 0)), testContext(t)

	s := &storm{t: t, process: startHostProcess(t)}
	s.client = s.process.connect()
	s.session.Store(createNamed(t, s.client, "storm", host.Spec{IdleTimeout: -1}))
	must(t, s.session.Load().Wake(ctx))

	// A fault follows the start of its call by up to the time that one call takes.
	began := time.Now()
	must(t, (&stormCall{id: "pace", lines: 1}).try(ctx, s.session.Load()))
	pace := time.Since(began)
	faults := []func(){s.cutClient, s.cutGuest, s.killHost, s.killHostAndClient, s.killVMM}
	plan := map[int]func(){}
	for n, i := range random.Perm(total)[:perFault*len(faults)] {
		plan[i] = faults[n%len(faults)]
	}

	var running sync.WaitGroup
	defer running.Wait()
	calls, lanes := make([]stormCall, total), make(chan struct{}, width)
	for i := range calls {
		id := fmt.Sprint("call-", i)
		calls[i] = stormCall{id: id, input: id + "\n" + seqOutput(random.IntN(20000)), lines: random.IntN(2000)}
		lanes <- struct{}{}
		running.Go(func() {
			s.run(testContext(t), &calls[i])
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
	s.killVMM() // only what is on disk counts
	checkStorm(t, s.session.Load(), calls)
}

// checkStorm compares what the client was told with the disk, and with what it is told on asking again.
func checkStorm(t *testing.T, s *host.Session, calls []stormCall) {
	ctx := testContext(t)
	for _, c := range calls {
		again := c
		if err := again.try(ctx, s); again.result == nil || again.result.Outcome != c.result.Outcome {
			t.Errorf("%s was %v, and on replay %v (%v)", c.id, c.result, again.result, err)
		} else if c.result.Success() && (again.stdout != c.stdout || again.stderr != c.stderr) {
			t.Errorf("%s has other output on replay", c.id)
		}
	}
	ran, done := output(t, script(t, s, "cat /root/ran")), output(t, script(t, s, "cat /root/done"))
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
