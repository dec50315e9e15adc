//go:build linux

package rig

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// A sharedHost is the throwaway host that a suite's tests have in common. It is opened on first use.
// In remote mode, opened and connected are the same remote client.
type sharedHost struct {
	dir, socket string
	opened      *host.Host
	connected   *host.Host // the same host, through the socket
}

var (
	shared      = sync.OnceValues(openShared)
	closeShared = func() error { return nil } // replaced by openShared
)

func openShared() (s sharedHost, err error) {
	s.dir = filepath.Join(TempDir, "state")
	s.socket = filepath.Join(TempDir, "daemon.sock")
	if err := SeedImages(s.dir); err != nil {
		return s, err
	}
	s.opened, err = host.Open(host.Config{Dir: s.dir, Assets: AssetsDir, Throwaway: true, Egress: fixture.Gateway()})
	if err != nil {
		return s, err
	}
	listener, err := net.Listen("unix", s.socket)
	if err != nil {
		return s, errors.Join(err, s.opened.Close())
	}
	endpoint := NewEndpoint()
	waitForEndpoint, err := endpoint.Serve(s.opened)
	if err != nil {
		return s, errors.Join(err, listener.Close(), s.opened.Close())
	}
	operator := s.opened
	ctx, stopServing := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- operator.Serve(ctx, listener) }()
	closeShared = func() error {
		if s.connected != nil {
			s.connected.Close()
		}
		stopServing()
		return errors.Join(<-served, operator.Close(), waitForEndpoint())
	}
	if endpoint == (Endpoint{}) {
		s.connected, err = host.Connect(s.socket)
	} else {
		s.connected, err = endpoint.connect(operator, s.dir)
		s.opened = s.connected
	}
	return s, err
}

func mustShared(t testing.TB) sharedHost {
	t.Helper()
	s, err := shared()
	Must(t, err)
	noteRemoteTest(t)
	return s
}

// SharedHost returns the suite's shared host, as host.Open gave it.
func SharedHost(t testing.TB) *host.Host { return mustShared(t).opened }

// SharedDaemon returns the suite's shared host, as host.Connect gave it.
func SharedDaemon(t testing.TB) *host.Host { return mustShared(t).connected }

// SharedSocket returns the socket on which the shared host is served.
func SharedSocket(t testing.TB) string { return mustShared(t).socket }

// SharedStateDir returns the shared host's state directory, to which a test may add images.
func SharedStateDir(t testing.TB) string { return mustShared(t).dir }

var sharedSession = sync.OnceValues(func() (*host.Session, error) {
	s, err := shared()
	if err != nil {
		return nil, err
	}
	return s.connected.Create(context.Background(), "shared", host.Spec{Image: "tools", Memory: 1 << 30, IdleTimeout: -1})
})

// SharedSession returns the suite's one shared session, which saves a boot for each test that does its guest no harm.
// Its image is "tools": the base image, with gdb, strace, Node, FUSE and the like.
func SharedSession(t testing.TB) *host.Session {
	t.Helper()
	s, err := sharedSession()
	Must(t, err)
	noteRemoteTest(t)
	return s
}
