//go:build linux

// Package test tries waxvm on real guests, as its users would. `make test` builds what it needs.
package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// What all tests share.
var (
	scratch   string // a directory that goes when the tests end
	binDir    string // the checkout's bin
	assetsDir string // the built assets
	stateDir  string // theHost's, with the image "tools" and those that tests add
	theHost   *host.Host
	theDaemon *host.Host // theHost again, through its socket
)

func TestMain(m *testing.M) {
	var err error
	if dir := os.Getenv(hostProcessEnv); dir != "" {
		err = runHostProcess(dir)
	} else {
		err = withoutLeaks(func() error { return runTests(m) })
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if scratch, err = os.MkdirTemp("", "waxvm-test-"); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := findAssets(); err != nil {
		return fmt.Errorf("%w; run the tests with `make test`", err)
	}
	if theHost, err = host.Open(host.Config{Dir: stateDir, Assets: assetsDir, Throwaway: true, Egress: fixture.Gateway()}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, theHost.Close()) }()
	socket := filepath.Join(scratch, "daemon.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	ctx, stopServing := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- theHost.Serve(ctx, listener) }()
	defer func() {
		stopServing()
		err = errors.Join(err, <-served)
	}()
	if theDaemon, err = host.Connect(socket); err != nil {
		return err
	}
	defer theDaemon.Close()
	if m.Run() != 0 {
		return errors.New("some tests failed")
	}
	return nil
}

func findAssets() (err error) {
	if binDir, err = filepath.Abs("../bin"); err != nil {
		return err
	}
	assetsDir, stateDir = filepath.Join(binDir, "assets"), filepath.Join(scratch, "state")
	return seedImages(stateDir)
}

// patience bounds any one test. It only tells a hang from slowness, so it is generous.
const patience = 5 * time.Minute

// testContext ends with the test, or when that has hung.
func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

var sharedOnce = sync.OnceValues(func() (*host.Session, error) {
	return theHost.Create(context.Background(), "shared", host.Spec{Image: "tools", Memory: 1 << 30, IdleTimeout: -1})
})
