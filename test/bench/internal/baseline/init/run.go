//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/waxvm/waxvm/test/bench/internal/baseline"
)

func serveRuns() {
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, baseline.PortRun, nil)
	check(err)
	// With fixed windows, gRPC doesn't send a ping with each RPC to estimate their size.
	server := grpc.NewServer(grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(1<<20))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Baseline", Methods: []grpc.MethodDesc{{
		MethodName: "Run",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var command wrapperspb.StringValue
			if err := decode(&command); err != nil || command.GetValue() == "" {
				return new(emptypb.Empty), err
			}
			return new(emptypb.Empty), run(strings.Split(command.GetValue(), "\x00"), os.Stdout)
		},
	}}}, nil)
	go func() { check(server.Serve(listener)) }()
}

// run is a bare fork, exec and wait.
func run(args []string, stdout *os.File) error {
	env := []string{"PATH=/usr/sbin:/usr/bin", "HOME=/root"}
	pid, err := syscall.ForkExec(args[0], args, &syscall.ProcAttr{Env: env, Files: []uintptr{0, stdout.Fd(), 2}})
	if err != nil {
		return err
	}
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(pid, &status, 0, nil); err != nil || status == 0 {
		return err
	}
	return fmt.Errorf("%q ended with the wait status %#x", args, status)
}
