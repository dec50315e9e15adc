// Probe times operations of the waxvm that it was built with, for `bench -against`.
//
//	probe open DIR ASSETS     open a host, and time the operations that stdin names
//	probe connect SOCKET      the same, through a daemon
//	probe serve DIR ASSETS    be that daemon: print the socket's path, and serve until stdin ends
//
// The first two print the VMM and the accelerator once a session is awake. For each line of input,
// they then print how long that operation took.
//
// Bench compiles this file in other checkouts too. It must stay one file, and use only the public API.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("probe: ")
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) (err error) {
	var h *host.Host
	switch {
	case len(args) == 3 && (args[0] == "open" || args[0] == "serve"):
		h, err = host.Open(host.Config{Dir: args[1], Assets: args[2], Throwaway: true})
	case len(args) == 2 && args[0] == "connect":
		h, err = host.Connect(args[1])
	default:
		err = errors.New("usage: probe open DIR ASSETS | connect SOCKET | serve DIR ASSETS")
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	if args[0] == "serve" {
		return serve(ctx, h, filepath.Join(args[1], "probe.sock"))
	}
	return timeRequests(ctx, h)
}

func serve(ctx context.Context, h *host.Host, socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	fmt.Println(socket)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return h.Serve(ctx, listener)
}

func timeRequests(ctx context.Context, h *host.Host) error {
	s, err := h.Create(ctx, "awake", host.Spec{IdleTimeout: -1})
	if err != nil {
		return err
	}
	if err := s.Wake(ctx); err != nil {
		return err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	fmt.Println(info.VM.VMM, info.VM.Accel)

	requests := bufio.NewScanner(os.Stdin)
	for requests.Scan() {
		var took time.Duration
		switch name := requests.Text(); name {
		case "start":
			took, err = start(ctx, h)
		case "call":
			took, err = call(ctx, s, "")
		case "call_id":
			took, err = call(ctx, s, rand.Text())
		case "stream":
			took, err = stream(ctx, s)
		default:
			err = fmt.Errorf("unknown operation %q", name)
		}
		if err != nil {
			return err
		}
		fmt.Println(took)
	}
	return requests.Err()
}

// start times a new session, from Create to the result of its first call.
func start(ctx context.Context, h *host.Host) (time.Duration, error) {
	began := time.Now()
	s, err := h.Create(ctx, "new", host.Spec{})
	if err != nil {
		return 0, err
	}
	err = s.Command(ctx, "true").Run()
	took := time.Since(began)
	return took, errors.Join(err, h.Remove(ctx, s.Name()))
}

func call(ctx context.Context, s *host.Session, id string) (time.Duration, error) {
	began := time.Now()
	cmd := s.Command(ctx, "/usr/bin/true")
	cmd.ID = id
	err := cmd.Run()
	return time.Since(began), err
}

// stream times a call that writes 128 MiB to stdout.
func stream(ctx context.Context, s *host.Session) (time.Duration, error) {
	const mib = 128
	var received byteCount
	began := time.Now()
	cmd := s.Command(ctx, "/usr/bin/perl", "-e", `$mib = "x" x (1 << 20); syswrite STDOUT, $mib for 1 .. shift`, fmt.Sprint(mib))
	cmd.Stdout = &received
	err := cmd.Run()
	if err == nil && received != mib<<20 {
		err = fmt.Errorf("received %d bytes of %d MiB", received, mib)
	}
	return time.Since(began), err
}

type byteCount int64

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}
