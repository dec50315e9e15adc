//go:build linux

package bulk

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fakeHost lets a test play the host, on one gRPC stream and its bypass.
type fakeHost struct {
	grpc.ServerStream
	t        *testing.T
	ctx      context.Context
	cancel   func()
	listener *bufconn.Listener
	bypasses *Bypasses
	marks    chan *pb.Bypass // of each response that came over gRPC
	status   chan error
}

func newFakeHost(t *testing.T) *fakeHost {
	h := &fakeHost{t: t, listener: bufconn.Listen(1 << 10), marks: make(chan *pb.Bypass, 8), status: make(chan error, 1)}
	h.ctx, h.cancel = context.WithCancel(t.Context())
	h.bypasses = NewBypasses(func() (net.Listener, error) { return closingListener{h.listener}, nil })
	t.Cleanup(func() { h.listener.Close() })
	return h
}

// A closingListener reports its end as a socket does.
type closingListener struct{ net.Listener }

func (l closingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (h *fakeHost) Context() context.Context { return h.ctx }

func (h *fakeHost) SendMsg(message any) error {
	if m, isBulk := message.(*Message); isBulk {
		message = m.Rest
	}
	h.marks <- message.(interface{ GetBypass() *pb.Bypass }).GetBypass()
	return nil
}

// RecvMsg gives a request that moves a write to its bypass.
func (*fakeHost) RecvMsg(message any) error {
	proto.Merge(message.(*Incoming).Rest, &pb.WriteRequest{Bypass: &pb.Bypass{Last: true}})
	return nil
}

func (h *fakeHost) start(method string, handle func(grpc.ServerStream) error) {
	go func() {
		defer h.cancel()
		h.status <- h.bypasses.Intercept(nil, h, &grpc.StreamServerInfo{FullMethod: method}, func(_ any, s grpc.ServerStream) error { return handle(s) })
	}()
}

// startWrite starts a write that collects its data, and returns its offer.
func (h *fakeHost) startWrite(data *bytes.Buffer) uint64 {
	h.start(pb.FileService_Write_FullMethodName, func(s grpc.ServerStream) error {
		err := s.SendMsg(new(pb.WriteResponse))
		for err == nil {
			m := Incoming{Rest: new(pb.WriteRequest)}
			if err = s.RecvMsg(&m); err == nil {
				data.Write(bytes.Join(m.Data, nil))
				m.Free()
			}
		}
		return err
	})
	return (<-h.marks).GetOffer()
}

// startCall starts a call that sends each piece of output, until the channel is closed.
func (h *fakeHost) startCall() chan<- []byte {
	output := make(chan []byte, 8)
	h.start(pb.CallService_Run_FullMethodName, func(s grpc.ServerStream) error {
		for data := range output {
			if err := s.SendMsg(&Message{Rest: new(pb.RunResponse), Data: mem.SliceBuffer(data)}); err != nil {
				return err
			}
		}
		return s.SendMsg(&pb.RunResponse{Response: &pb.RunResponse_InputTaken{InputTaken: 1}})
	})
	return output
}

func (h *fakeHost) accept(offer uint64) net.Conn {
	conn, err := h.listener.Dial()
	must(h.t, err)
	must(h.t, binary.Write(conn, binary.LittleEndian, offer))
	synctest.Wait()
	return conn
}

func (h *fakeHost) wantStatus(want error) {
	h.t.Helper()
	if err := <-h.status; !errors.Is(err, want) {
		h.t.Errorf("the stream ended with %v, want %v", err, want)
	}
	if len(h.bypasses.offers) > 0 {
		h.t.Error("the offer has outlived its stream")
	}
}

// wantClosed reads a connection to its end. If the guest leaves it open, the test deadlocks.
func wantClosed(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func TestWriteOnItsBypass(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*fakeHost, net.Conn)
		want error
	}{
		"a good end":           {func(_ *fakeHost, conn net.Conn) { _ = rpc.WriteEndFrame(conn) }, io.EOF},
		"a cut between frames": {func(_ *fakeHost, conn net.Conn) { conn.Close() }, errBypassLost},
		"a cut in a frame": {func(_ *fakeHost, conn net.Conn) {
			_ = rpc.WriteFrameHead(conn, &pb.WriteRequest{Commit: true}, 4096)
			_, _ = io.WriteString(conn, "part")
			conn.Close()
		}, errBypassLost},
		"an endless frame": {func(_ *fakeHost, conn net.Conn) { _ = rpc.WriteFrameHead(conn, new(pb.WriteRequest), 1<<30) }, errBypassLost},
		"a lost stream":    {func(h *fakeHost, _ net.Conn) { h.cancel() }, errBypassLost},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, data := newFakeHost(t), new(bytes.Buffer)
				offer := h.startWrite(data)
				wantClosed(h.accept(offer + 1))
				conn := h.accept(offer)
				wantClosed(h.accept(offer)) // an offer can be accepted only once
				must(t, rpc.WriteFrameHead(conn, new(pb.WriteRequest), 4))
				_, _ = io.WriteString(conn, "data") // what arrives is checked below
				synctest.Wait()
				c.end(h, conn)
				h.wantStatus(c.want)
				wantClosed(conn)
				if data.String() != "data" {
					t.Errorf("the handler got %q", data)
				}
			})
		})
	}
}

func TestWriteStopsWaitingForItsBypassWhenItIsCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost(t)
		offer := h.startWrite(new(bytes.Buffer))
		h.cancel()
		h.wantStatus(context.Canceled)
		wantClosed(h.accept(offer))
	})
}

// offerOutput starts a call, and has it send just enough output to make an offer.
func (h *fakeHost) offerOutput() (chan<- []byte, uint64) {
	output := h.startCall()
	output <- make([]byte, protocol.BypassAfter-1)
	output <- []byte("x")
	output <- []byte("x")
	early, offer, later := <-h.marks, <-h.marks, <-h.marks
	if early != nil || offer.GetOffer() == 0 || later != nil {
		h.t.Errorf("the marks are %v, %v and %v, want only the second to be an offer", early, offer, later)
	}
	return output, offer.GetOffer()
}

func TestOutputMovesToItsBypass(t *testing.T) {
	for name, fault := range map[string]func(*fakeHost, net.Conn){
		"no fault":      nil,
		"a cut":         func(_ *fakeHost, conn net.Conn) { conn.Close() },
		"a lost stream": func(h *fakeHost, _ net.Conn) { h.cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, data := newFakeHost(t), bytes.Repeat([]byte("data"), 1<<10)
				output, offer := h.offerOutput()
				conn := h.accept(offer)
				output <- []byte("x")
				output <- data
				close(output)
				synctest.Wait() // the data is more than the connection holds, so the guest is in the middle of a frame
				if mark := <-h.marks; !mark.GetLast() || len(h.marks) > 0 {
					t.Errorf("gRPC carried the mark %v and %d more responses, want it to be the last", mark, len(h.marks))
				}
				if fault != nil {
					fault(h, conn)
					h.wantStatus(errBypassLost)
					wantClosed(conn)
					return
				}
				var response pb.RunResponse
				read := func() ([]byte, error) {
					return rpc.ReadFrame(conn, &response, func(size int) []byte { return make([]byte, size) })
				}
				if got, err := read(); err != nil || !bytes.Equal(got, data) {
					t.Errorf("got %d bytes, %v", len(got), err)
				}
				if _, err := read(); err != nil || response.GetInputTaken() != 1 {
					t.Errorf("got %v, %v", &response, err)
				}
				if _, err := read(); !errors.Is(err, io.EOF) {
					t.Errorf("the bypass ended with %v", err)
				}
				h.wantStatus(nil)
				wantClosed(conn)
			})
		})
	}
}

func TestAnUnusedBypassIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost(t)
		output, offer := h.offerOutput()
		conn := h.accept(offer)
		close(output)
		h.wantStatus(nil)
		wantClosed(conn)
	})
}

func TestAGuestThatCannotListenMakesNoOffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost(t)
		h.bypasses = NewBypasses(func() (net.Listener, error) { return nil, errors.ErrUnsupported })
		h.start(pb.FileService_Write_FullMethodName, func(s grpc.ServerStream) error { return s.SendMsg(new(pb.WriteResponse)) })
		if mark := <-h.marks; mark != nil {
			t.Errorf("the guest offered %v", mark)
		}
		h.wantStatus(nil)
	})
}

// FuzzBypass sends a write's bypass any bytes after the offer's number. Only an end frame may end the write well.
func FuzzBypass(f *testing.F) {
	var frame, end bytes.Buffer
	_ = rpc.WriteFrameHead(&frame, &pb.WriteRequest{Commit: true}, 4) // a buffer takes everything
	_ = rpc.WriteEndFrame(&end)
	f.Add([]byte(frame.String() + "data" + end.String()))
	f.Add([]byte(frame.String() + "da"))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, sent []byte) {
		synctest.Test(t, func(t *testing.T) {
			h, data := newFakeHost(t), new(bytes.Buffer)
			conn := h.accept(h.startWrite(data))
			_, _ = conn.Write(sent) // the guest may close its end first
			conn.Close()
			err := <-h.status
			if endedWell := errors.Is(err, io.EOF) && bytes.Contains(sent, end.Bytes()); !endedWell && !errors.Is(err, errBypassLost) || data.Len() > len(sent) {
				t.Errorf("%q gave %q, %v", sent, data, err)
			}
		})
	})
}
