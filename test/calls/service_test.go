//go:build linux

package calls

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// oneShotServer is slow to listen, answers one connection, and exits with a process left behind.
const oneShotServer = `sleep 606 & sleep 0.5; exec perl -MIO::Socket::INET -e '
print { IO::Socket::INET->new(LocalPort => 8080, Listen => 1, ReuseAddr => 1)->accept } "page"'`

func TestServicesRestartAndConnectionsWait(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{})
	web := rig.Script(t, s, oneShotServer)
	web.Service, web.Restart, web.Port = "web", true, 8080
	rig.Must(t, web.Detach())
	wantPage := func(when string) {
		t.Helper()
		defer rig.HoldCuts()() // a cut breaks a connection to the guest
		conn, err := s.DialContext(ctx, "tcp", "localhost:8080")
		if err != nil {
			t.Fatalf("%s: %v", when, err)
		}
		defer conn.Close()
		if page, err := io.ReadAll(conn); string(page) != "page" || err != nil {
			t.Errorf("%s, the server sent %q and %v", when, page, err)
		}
	}
	wantPage("at its start")
	awaitActivity(t, s, "service web ended: exit status 0")
	wantPage("during a restart")
	rig.Sleep(t, s)
	wantPage("after a sleep")
	if _, err := s.DialContext(ctx, "tcp", "localhost:8081"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a port that no service has named gave %v", err)
	}

	rig.Must(t, s.Kill(ctx, "web"))
	if _, err := s.DialContext(ctx, "tcp", "localhost:8080"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("the port of a killed service gave %v", err)
	}
	rig.WantOutput(t, s, "! pgrep -ax sleep", "")
	rig.PollUntil(t, "the killed service no longer counts as failing", func() bool { return len(rig.Info(t, s).Failures) == 0 })
}

func TestFailuresShow(t *testing.T) {
	t.Parallel()
	const fails = `printf 'a\033[2Jb\n' >&2; exit 3`
	s := rig.NewSession(t, rig.SharedDaemon(t), host.Spec{Harness: []string{"sh", "-c", fails}})
	worker := rig.Script(t, s, fails)
	worker.Service, worker.Restart = "worker", true
	rig.Must(t, worker.Detach())
	const serviceEnded, harnessEnded = "service worker ended: exit status 3", "harness ended: exit status 3"
	awaitActivity(t, s, serviceEnded, `service worker: a\x1b[2Jb`, serviceEnded, serviceEnded, serviceEnded, serviceEnded, serviceEnded)
	runs := 0
	for _, err := range s.Calls(rig.Context(t)) {
		rig.Must(t, err)
		runs++
	}
	if runs < 4 || runs > 5 {
		t.Errorf("after six runs or more, %d are on record", runs)
	}
	awaitActivity(t, s, `harness: a\x1b[2Jb`, harnessEnded, harnessEnded, harnessEnded)
	rig.Sleep(t, s)

	failures := rig.Info(t, s).Failures
	if len(failures) != 2 || failures[0].Service != "" || failures[1].Service != "worker" {
		t.Fatalf("the failures are %+v", failures)
	}
	for _, f := range failures {
		if f.Count < 2 || f.Reason != "exit status 3" || f.LastWords != `a\x1b[2Jb` {
			t.Errorf("a failure is %+v", f)
		}
	}
	rig.WantState(t, s, host.Asleep)
}

func TestOnlyAServiceRestarts(t *testing.T) {
	call := rig.Script(t, rig.SharedSession(t), "true")
	call.Restart = true
	rig.WantKind(t, call.Run(), fs.ErrInvalid, "only a service")
}
