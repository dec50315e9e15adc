//go:build linux && e2b

package e2b

import (
	"bufio"
	"errors"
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

// startRegistry starts a registry of container images in the namespace, and names it to the run in REGISTRY.
// It also gives the daemon's user a login for that registry.
func startRegistry(s *server, run *testRun) func() {
	stockFile(s.T, "builder")
	debian := rig.DebianWith(s.T)
	program := filepath.Join(s.Home, "registry")
	rig.Must(s.T, fixture.Build(s.T.Context(), program, "test/e2b/internal/registry"))
	registry := s.Start(s.command(s.T.Context(), program, debian, filepath.Join(s.Home, "layer.tar")))
	s.T.Cleanup(func() { registry.Finish() })
	address := strings.TrimSpace(rig.ReadUntil(s.T, registry.Out, "\n"))
	run.Env = append(run.Env, "REGISTRY="+address)

	settings := filepath.Join(s.Home, ".docker")
	login := fmt.Sprintf(`{"auths": {%q: {"username": "reader", "password": "secret"}}}`, address)
	rig.Must(s.T, errors.Join(os.Mkdir(settings, 0o700), os.WriteFile(filepath.Join(settings, "config.json"), []byte(login), 0o600)))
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
