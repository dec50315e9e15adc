//go:build linux

package test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/rpc"
)

// sharedSession returns the one session for tests that do its guest no harm, which saves them a boot.
// Its image is "tools": the base image, with gdb, strace, Node, FUSE and the like.
func sharedSession(t testing.TB) *host.Session {
	t.Helper()
	s, err := sharedOnce()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// eachHost runs a test on the library's own host, and again through the daemon.
// A short run takes only the daemon, whose path includes the other.
func eachHost(t *testing.T, test func(t *testing.T, h *host.Host)) {
	if !testing.Short() {
		t.Run("open", func(t *testing.T) { test(t, theHost) })
	}
	t.Run("connect", func(t *testing.T) { test(t, theDaemon) })
}

// eachShared is eachHost for a test of the shared session.
func eachShared(t *testing.T, test func(t *testing.T, s *host.Session)) {
	name := sharedSession(t).Name()
	eachHost(t, func(t *testing.T, h *host.Host) {
		s, err := h.Session(testContext(t), name)
		if err != nil {
			t.Fatal(err)
		}
		test(t, s)
	})
}

var sessionCount atomic.Int64

// newSession returns a session of the test's own, and logs its console if the test fails.
func newSession(t testing.TB, h *host.Host, spec host.Spec) *host.Session {
	t.Helper()
	s, err := h.Create(testContext(t), fmt.Sprintf("test-%d", sessionCount.Add(1)), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if logs, err := s.Logs(context.Background()); t.Failed() && err == nil {
			t.Logf("console of %s:\n%s", s.Name(), logs.Console)
		}
		if err := h.Remove(context.Background(), s.Name()); err != nil {
			t.Error(err)
		}
	})
	return s
}

// dialGRPC connects to a daemon's socket as a client without the library would.
func dialGRPC(t *testing.T, socket string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("unix:"+socket, append(rpc.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}
