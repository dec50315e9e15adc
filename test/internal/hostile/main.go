//go:build linux

// Hostile is an init that has been taken over. It floods its console and its host, never shuts down or
// suspends, and answers each call in the way that the call's program names.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func main() {
	if os.Getpid() != 1 || os.Getenv("waxvm") != "guest" {
		log.Fatal("this is only for PID 1 of a guest")
	}
	inner, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, protocol.VsockPort, nil)
	if err != nil {
		log.Fatal(err)
	}
	l, server := &listener{Listener: inner}, grpc.NewServer()
	pb.RegisterMachineServiceServer(server, machine{})
	pb.RegisterCallServiceServer(server, calls{listener: l})
	pb.RegisterEgressServiceServer(server, egress{})
	log.Fatal(server.Serve(l))
}

// A listener serves only noise, once it is told to.
type listener struct {
	net.Listener
	noisy atomic.Bool
	last  atomic.Pointer[net.Conn]
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		l.last.Store(&conn)
		if err != nil || !l.noisy.Load() {
			return conn, err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, rand.Reader)
		}()
	}
}

type machine struct {
	pb.UnimplementedMachineServiceServer
}

func (machine) Boot(context.Context, *pb.BootRequest) (*pb.BootResponse, error) {
	return &pb.BootResponse{}, nil
}

func (machine) Suspend(ctx context.Context, _ *pb.SuspendRequest) (*pb.SuspendResponse, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

type egress struct {
	pb.UnimplementedEgressServiceServer
}

func (egress) Watch(_ *pb.WatchRequest, stream pb.EgressService_WatchServer) (err error) {
	for i := uint64(0); err == nil && i < 5000; i++ {
		err = stream.Send(&pb.WatchResponse{Host: strings.Repeat("\x1b", 1000), Port: 443, Connection: i % 2})
	}
	<-stream.Context().Done()
	return err
}

type calls struct {
	pb.UnimplementedCallServiceServer
	listener *listener
}

func (c calls) Run(stream pb.CallService_RunServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	output := func(offset int64, size int) error {
		return stream.Send(&pb.RunResponse{Response: &pb.RunResponse_Output{Output: &pb.Output{Offset: offset, Data: make([]byte, size)}}})
	}
	err = stream.Send(&pb.RunResponse{Response: &pb.RunResponse_Started{Started: &pb.Started{}}})
	switch string(request.GetStart().GetCommand().GetArgs()[0]) {
	case "oversized":
		err = output(0, 5<<20)
	case "misplaced":
		err = output(1<<62, 1)
	case "malformed":
		var junk emptypb.Empty
		junk.ProtoReflect().SetUnknown(bytes.Repeat([]byte{0xff}, 100))
		err = stream.SendMsg(&junk)
	case "endless":
		for offset := int64(0); err == nil; offset += 1 << 20 {
			err = output(offset, 1<<20)
		}
	case "chatter":
		for err == nil {
			err = stream.Send(&pb.RunResponse{})
		}
	case "ranting":
		return errkind.Invalid.Errorf("%s", strings.Repeat("\x1b[2J", 2000))
	case "console":
		fmt.Print(strings.Repeat("flood\n", 400_000))
		return nil
	case "noise":
		c.listener.noisy.Store(true)
		_, err = io.Copy(*c.listener.last.Load(), rand.Reader)
	}
	<-stream.Context().Done()
	return err
}
