//go:build linux

// Package rig holds what the test suites share: hosts and sessions that clean up after themselves,
// a user of the command line, and common checks. A helper that only one suite needs stays in that suite.
//
// Each suite is a process of its own, and suites run side by side. So a helper looks only at
// the processes and directories that its own test has made.
package rig

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

// Main sets these absolute paths before any test runs.
var (
	Root      string // the checkout
	BinDir    string // what make has built
	AssetsDir string // the kernel and the images that guests boot from
	TempDir   string // removed when the suite ends, and short enough to hold sockets
)

// Main runs a suite, and fails it if it leaks a goroutine, a descriptor or a child process.
// Each suite's TestMain calls it.
//
// It first saves a blank VM of the default size, and one for each of moreSizes. See [SeedImages].
func Main(m *testing.M, moreSizes ...host.Spec) {
	flag.Parse()
	if flag.Lookup("test.list").Value.String() != "" { // a list of the tests needs no guest
		os.Exit(m.Run())
	}
	if err := withoutLeaks(func() error { return runSuite(m, moreSizes) }); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M, moreSizes []host.Spec) (err error) {
	if Root, err = filepath.Abs("../.."); err != nil { // a suite runs in test/NAME
		return err
	}
	BinDir = filepath.Join(Root, "bin")
	AssetsDir = filepath.Join(BinDir, "assets")
	if TempDir, err = os.MkdirTemp("", "waxvm-test-"); err != nil {
		return err
	}
	defer os.RemoveAll(TempDir)
	if err := makeBlankSeed(append(moreSizes, host.Spec{})); err != nil {
		return err
	}

	stopRemoteMode, err := startRemoteMode()
	if err != nil {
		return err
	}
	if m.Run() != 0 {
		err = errors.New("some tests failed")
	}
	return errors.Join(err, stopRemoteMode(), closeShared())
}

// Timeout bounds any one test. It is generous, because it only has to tell a hang from a slow machine.
const Timeout = 5 * time.Minute

// Context returns a context that ends with the test, or after Timeout.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}
