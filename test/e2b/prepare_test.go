//go:build linux && e2b

package e2b

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// startUpstream starts a web server in the namespace, and names it to the run in UPSTREAM_ADDRESS and UPSTREAM_CA.
func startUpstream(s *server, run *testRun) func() {
	program, ca := filepath.Join(s.Home, "upstream"), filepath.Join(s.Home, "upstream.pem")
	rig.Must(s.T, fixture.Build(s.T.Context(), program, "test/e2b/internal/upstream"))
	upstream := s.Start(s.command(s.T.Context(), program, ca))
	s.T.Cleanup(func() { upstream.Finish() })
	address := strings.TrimSpace(rig.ReadUntil(s.T, upstream.Out, "\n"))
	run.Env = append(run.Env, "UPSTREAM_ADDRESS="+address, "UPSTREAM_CA="+ca)
	return nil
}

// offerRestarts lets a run stop and start the daemon, through a socket that is the run's descriptor 3.
// A line with a signal's name stops the daemon, and the line "start" starts it. Each gets the answer "done".
func offerRestarts(s *server, run *testRun) func() {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	rig.Must(s.T, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	run.ExtraFiles = []*os.File{theirs}
	return func() {
		defer ours.Close()
		rig.Must(s.T, theirs.Close())
		requests := bufio.NewScanner(ours)
		for requests.Scan() {
			if request := requests.Text(); request == "start" {
				s.start()
			} else {
				s.stop(unix.SignalNum(request))
			}
			rig.Must(s.T, rig.ErrOf(fmt.Fprintln(ours, "done")))
		}
	}
}
