//go:build linux

package test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

const sayHello = "curl -sS http://" + apiName + "/hello"

// A flood is a call of yes, and a reader that keeps it flowing when asked to.
type flood struct {
	t      *testing.T
	output io.Reader
}

func startFlood(t *testing.T, s *host.Session) flood {
	cmd := s.Command(t.Context(), "yes")
	output, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return flood{t, output}
}

// wantMore reads more than can have been on its way.
func (f flood) wantMore() {
	f.t.Helper()
	got := make([]byte, 3<<20)
	if _, err := io.ReadFull(f.output, got); err != nil || !bytes.Equal(got, bytes.Repeat([]byte("y\n"), len(got)/2)) {
		f.t.Fatalf("the stream has a gap, or has ended: %v", err)
	}
}

func TestPauseKeepsProcesses(t *testing.T) { pauseRepeatedly(t, 6) }

func pauseRepeatedly(t *testing.T, rounds int) {
	t.Parallel()
	config, spec := host.Config{Dir: lastingDir(t), Egress: fixture.Gateway()}, newOutside(t).spec
	spec.Memory = smallMemory
	h := lastingHost(t, config)
	s := createNamed(t, h, "counter", spec)
	startCounter(t, s)
	stream := startFlood(t, s)
	for round := 1; round <= rounds; round++ {
		pause(t, s)
		if round == rounds/2 {
			must(t, h.Close())
			h = lastingHost(t, config)
			s = sessionNamed(t, h, "counter")
			wantState(t, s, host.Paused)
			stream = startFlood(t, s)
		}
		wantCount(t, s, round)
		expect(t, s, "echo ok; "+sayHello, "ok\nhello\n")
		stream.wantMore()
	}

	copies := fork(t, h, s, withMemory, 8)
	must(t, h.Remove(testContext(t), "counter"))
	for i, c := range copies {
		for n := range i + 1 {
			wantCount(t, c, rounds+1+n)
		}
		must(t, h.Remove(testContext(t), c.Name()))
	}
}

func TestPauseLeavesReadersAttached(t *testing.T) {
	t.Parallel()
	eachHost(t, func(t *testing.T, h *host.Host) {
		s := newSession(t, h, host.Spec{Memory: smallMemory})
		cat := s.Command(testContext(t), "cat")
		input, _ := cat.StdinPipe()
		echoed, _ := cat.StdoutPipe()
		must(t, cat.Start())
		shell := s.Command(testContext(t), "sh")
		shell.ID, shell.Terminal = "shell", &host.TerminalSize{Rows: 24, Columns: 80}
		keys, _ := shell.StdinPipe()
		screen, _ := shell.StdoutPipe()
		must(t, shell.Start())
		fmt.Fprintln(keys, "kept=$((6*7)); echo set$kept")
		readUntil(t, screen, "set42")
		followed := make(chan string, 3)
		go func() {
			var all []byte
			for event, err := range s.Follow(t.Context(), "shell", 0) {
				if all = append(all, event.Data...); err != nil || bytes.Contains(all, []byte("set42")) {
					followed <- string(all)
					all = nil
				}
			}
			followed <- string(all)
		}()
		<-followed

		for round := range 6 {
			pause(t, s)
			if round%2 == 0 { // otherwise the input alone must resume it
				must(t, s.Wake(testContext(t)))
			}
			sent := strings.Repeat(fmt.Sprint(round), 8192) + "x\n"
			fmt.Fprint(input, sent)
			if got := readUntil(t, echoed, "x\n"); got != sent {
				t.Fatalf("round %d gave %d bytes, want %d", round, len(got), len(sent))
			}
		}
		pause(t, s)
		must(t, input.Close())
		must(t, cat.Wait())
		fmt.Fprintln(keys, "echo still$kept; exit")
		readUntil(t, screen, "still42")
		must(t, shell.Wait())
		if got := <-followed; !strings.Contains(got, "still42") {
			t.Errorf("the follower got %q", got)
		}
	})
}

// A process that spins until its host name changes must then find the clock right already.
func TestPauseSetsTheClockFirst(t *testing.T) {
	t.Parallel()
	s := newSession(t, theHost, host.Spec{Memory: smallMemory})
	watcher := s.Command(testContext(t), "python3", "-Suc", `
import os, time
name = os.uname().nodename
print("ready")
while os.uname().nodename == name: pass
print(int(time.time()))`)
	watcher.ID = "watcher"
	wantNext(t, startReading(t, watcher), "ready\n")
	pause(t, s)
	c := fork(t, theHost, s, withMemory, 1)[0]
	time.Sleep(30 * time.Second) // the guest's clock falls behind by this, which is more than a slow resume takes

	began := time.Now()
	wantClock(t, output(t, script(t, c, "date +%s")), began)
	_, seen, _ := strings.Cut(output(t, c.Attach(testContext(t), "watcher")), "\n")
	wantClock(t, seen, began)
	wantState(t, s, host.Paused)

	pause(t, c)
	must(t, c.Sleep(testContext(t)))
	wantState(t, c, host.Asleep)

	// The source need not stay asleep: the watcher's Cmd wakes it, unless it had its result in time.
	must(t, s.Sleep(testContext(t)))
	if _ = watcher.Wait(); watcher.Result == nil || watcher.Result.Outcome != host.Interrupted {
		t.Errorf("sleep left the paused call with %+v", watcher.Result)
	}
	began = time.Now()
	wantClock(t, output(t, script(t, s, "date +%s")), began)
}

func TestPauseWhenIdle(t *testing.T) {
	t.Parallel()
	s := newSession(t, theDaemon, host.Spec{Memory: smallMemory, OnIdle: host.Paused, IdleTimeout: -1})
	must(t, s.Pause(testContext(t)))
	wantState(t, s, host.Asleep)
	startCounter(t, s)
	output(t, script(t, s, "seq 1 1000 >/root/f"))
	for count := 1; count <= 2; count++ {
		setIdleTimeout(t, s, 200*time.Millisecond)
		pollUntil(t, "the session pauses", func() bool { return infoOf(t, s).State == host.Paused })
		setIdleTimeout(t, s, -1)
		wantCount(t, s, count)
	}
	expect(t, s, "cksum </root/f", seqChecksum)
}
