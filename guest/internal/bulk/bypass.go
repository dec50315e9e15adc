//go:build linux

package bulk

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// errBypassLost is the status of a stream whose bypass has broken. Clients treat it as any lost connection.
var errBypassLost = status.Error(codes.Unavailable, "the guest lost a connection to the host")

// Bypasses is the guest's side of bypass.proto, for a call's output and for the data of a write.
type Bypasses struct {
	listen func() error // does its work once

	mu     sync.Mutex
	last   uint64
	offers map[uint64]chan net.Conn // those that the host has yet to accept
}

// NewBypasses returns Bypasses that call listen when they make their first offer.
func NewBypasses(listen func() (net.Listener, error)) *Bypasses {
	b := &Bypasses{offers: map[uint64]chan net.Conn{}}
	b.listen = sync.OnceValue(func() error {
		listener, err := listen()
		if err == nil {
			go b.serve(listener)
		}
		return err
	})
	return b
}

// Intercept is a [grpc.StreamServerInterceptor]. The handlers can't tell whether their streams have a bypass.
func (b *Bypasses) Intercept(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	switch info.FullMethod {
	case pb.CallService_Run_FullMethodName:
		s := &outputStream{bypassed: bypassed{ServerStream: stream, bypasses: b}}
		err := handle(service, s)
		s.closeBypass()
		return s.end(err)
	case pb.FileService_Write_FullMethodName:
		s := &writeStream{bypassed{ServerStream: stream, bypasses: b}}
		return s.end(handle(service, s))
	}
	return handle(service, stream)
}

func (b *Bypasses) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // the guest is short of memory or descriptors
		default:
			go b.deliver(conn)
		}
	}
}

// deliver passes a connection to the stream whose offer it accepts. If there is none, it closes the connection.
func (b *Bypasses) deliver(conn net.Conn) {
	var number uint64
	err := binary.Read(conn, binary.LittleEndian, &number)
	b.mu.Lock()
	defer b.mu.Unlock()
	accepted := b.offers[number]
	if err != nil || accepted == nil {
		conn.Close()
		return
	}
	delete(b.offers, number)
	accepted <- conn
}

// bypassed is a stream that may get a bypass. Its own fields are for the goroutine that uses the bypass.
type bypassed struct {
	grpc.ServerStream
	bypasses *Bypasses
	number   uint64        // of its offer
	accepted chan net.Conn // nil until it has made the offer
	conn     net.Conn      // nil until messages go over it
	broken   bool
}

// offer returns an offer for the host, or nil if the guest can't listen.
func (s *bypassed) offer() *pb.Bypass {
	b := s.bypasses
	s.accepted = make(chan net.Conn, 1)
	if b.listen() != nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last++
	s.number, b.offers[b.last] = b.last, s.accepted
	return &pb.Bypass{Offer: s.number}
}

// end withdraws the offer, and returns the stream's status, given the error of its handler.
func (s *bypassed) end(err error) error {
	if s.accepted == nil {
		return err
	}
	s.bypasses.mu.Lock()
	delete(s.bypasses.offers, s.number)
	s.bypasses.mu.Unlock()
	if len(s.accepted) > 0 {
		(<-s.accepted).Close()
	}
	if s.broken {
		return errBypassLost
	}
	return err
}

// An outputStream is the stream of a call. It makes its offer once it has sent enough output.
type outputStream struct {
	bypassed
	sent int

	// These are set along with conn.
	sender           *zeroCopySender
	stopInterrupting func() bool
}

func (s *outputStream) SendMsg(message any) error {
	m, isBulk := message.(*Message)
	switch {
	case s.conn != nil && isBulk:
		return s.writeFrame(m.Rest, m.Data)
	case s.conn != nil:
		return s.writeFrame(message.(proto.Message), mem.SliceBuffer(nil))
	case !isBulk:
	case len(s.accepted) > 0:
		s.conn = <-s.accepted
		s.sender = newZeroCopySender(s.conn)
		s.stopInterrupting = context.AfterFunc(s.Context(), func() { _ = s.conn.SetWriteDeadline(time.Now()) })
		m.Rest.(*pb.RunResponse).Bypass = &pb.Bypass{Last: true}
	case s.accepted == nil:
		if s.sent += m.Data.Len(); s.sent >= protocol.BypassAfter {
			m.Rest.(*pb.RunResponse).Bypass = s.offer()
		}
	}
	return s.ServerStream.SendMsg(message)
}

func (s *outputStream) writeFrame(message proto.Message, data mem.Buffer) error {
	err := rpc.WriteFrameHead(s.conn, message, data.Len())
	if err == nil {
		err = s.sender.send(data)
	} else {
		data.Free()
	}
	s.broken = err != nil
	return err
}

func (s *outputStream) closeBypass() {
	if s.conn != nil {
		s.broken = s.broken || rpc.WriteEndFrame(s.conn) != nil
		s.stopInterrupting()
		go s.sender.close()
	}
}

// A writeStream is the stream of a write. It makes its offer in its only response.
type writeStream struct{ bypassed }

func (s *writeStream) SendMsg(message any) error {
	message.(*pb.WriteResponse).Bypass = s.offer()
	return s.ServerStream.SendMsg(message)
}

func (s *writeStream) RecvMsg(message any) error {
	m, isBulk := message.(*Incoming)
	if !isBulk {
		return s.ServerStream.RecvMsg(message)
	}
	if s.conn != nil {
		return s.readFrame(m)
	}
	if err := s.ServerStream.RecvMsg(m); err != nil || !m.Rest.(*pb.WriteRequest).GetBypass().GetLast() {
		return err
	}
	select {
	case s.conn = <-s.accepted:
		context.AfterFunc(s.Context(), func() { s.conn.Close() }) // the context ends with the handler, at the latest
		return nil
	case <-s.Context().Done():
		m.Free()
		return s.Context().Err()
	}
}

func (s *writeStream) readFrame(m *Incoming) error {
	data, err := rpc.ReadFrame(s.conn, m.Rest, func(size int) []byte {
		buffer := Pool.Get(size)
		m.buffers = mem.BufferSlice{mem.NewBuffer(buffer, Pool)}
		return *buffer
	})
	if err != nil {
		m.Free()
		s.broken = !errors.Is(err, io.EOF)
		return err
	}
	m.Data = [][]byte{data}
	return nil
}
