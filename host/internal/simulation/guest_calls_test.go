//go:build linux

package simulation

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Run starts a call or joins it, and sends its output and result once it has ended.
func (g *fakeGuest) Run(stream pb.CallService_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	call, err := g.startOrJoin(stream.Context(), start)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.RunResponse{Response: &pb.RunResponse_Started{Started: &pb.Started{}}})

	attached, leave := context.WithCancel(stream.Context())
	go func() {
		defer leave()
		_, err := stream.Recv()
		for err == nil {
			_, err = stream.Recv()
		}
		if errors.Is(err, io.EOF) && call.ID == "" && g.lock(g.vm.life, g.canWrite) == nil { // the client has left on purpose
			g.finish(call, result{Outcome: pb.Outcome_OUTCOME_SIGNALED})
			g.unlock()
		}
	}()
	ended, err := g.waitFor(attached, call)
	if err != nil {
		return cmp.Or(stream.Context().Err(), g.vm.life.Err())
	}
	if rest := ended.Output[start.GetOffset():]; rest != "" {
		_ = stream.Send(&pb.RunResponse{Response: &pb.RunResponse_Output{Output: &pb.Output{Offset: start.GetOffset(), Data: []byte(rest)}}})
	}
	return stream.Send(&pb.RunResponse{Response: &pb.RunResponse_Result{Result: &pb.Result{Outcome: ended.Outcome, Undone: g.isUndone(call.ID)}}})
}

// Follow sends a call's result once it has ended, and none of its output.
func (g *fakeGuest) Follow(request *pb.FollowRequest, stream pb.CallService_FollowServer) error {
	call, err := g.startOrJoin(stream.Context(), &pb.Start{Id: request.GetId()})
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.FollowResponse{})
	ended, err := g.waitFor(stream.Context(), call)
	if err != nil {
		return err
	}
	return stream.Send(&pb.FollowResponse{Response: &pb.FollowResponse_Result{Result: &pb.Result{Outcome: ended.Outcome}}})
}

// Signal ends a call, whatever the signal.
func (g *fakeGuest) Signal(ctx context.Context, request *pb.SignalRequest) (*pb.SignalResponse, error) {
	if err := g.lock(ctx, g.canWrite); err != nil {
		return nil, err
	}
	defer g.unlock()
	if call := g.memory.Calls[callKey(request.GetId(), request.GetToken())]; call != nil {
		g.finish(call, result{Outcome: pb.Outcome_OUTCOME_SIGNALED})
	}
	return &pb.SignalResponse{}, nil
}

func callKey(id, token []byte) string { return cmp.Or(string(id), hex.EncodeToString(token)) }

func (g *fakeGuest) startOrJoin(ctx context.Context, start *pb.Start) (*fakeCall, error) {
	g.vm.world.delay(time.Millisecond)
	if err := g.lock(ctx, g.canWrite); err != nil {
		return nil, err
	}
	defer g.unlock()
	id, key := string(start.GetId()), callKey(start.GetId(), start.GetToken())
	if call := g.memory.Calls[key]; call != nil {
		return call, nil
	}
	if recorded, ok := g.memory.Disk.Calls[id]; ok {
		return &fakeCall{ID: id, Result: recorded}, nil
	}
	switch {
	case g.stopping:
		return nil, errkind.Interrupted.Errorf("the guest is shutting down")
	case start.GetCommand() == nil:
		return nil, errkind.NotFound.Errorf("no call has the ID %q", id)
	}

	call := &fakeCall{ID: id, Ends: time.Now()}
	for _, arg := range start.GetCommand().GetArgs() {
		call.Args = append(call.Args, string(arg))
	}
	if call.Args[0] == "work" {
		duration, _ := time.ParseDuration(call.Args[2])
		call.Ends = call.Ends.Add(duration)
	}
	g.memory.Calls[key] = call
	if id != "" { // it is on record before it runs
		g.takeCheckpoint(id)
		g.memory.Disk.Calls[id] = result{}
		g.flush(true)
	}
	if env := start.GetCommand().GetEnv(); len(env) > 0 {
		w := g.vm.world
		w.logf("%s starts %s", g.vm.session(), env[0])
		w.mu.Lock()
		w.runs[string(env[0])]++
		w.mu.Unlock()
	}
	go g.finishLater(call)
	return call, nil
}

func (g *fakeGuest) finishLater(call *fakeCall) {
	select {
	case <-time.After(time.Until(call.Ends)):
	case <-g.vm.life.Done():
	}
	if g.lock(g.vm.life, g.canWrite) != nil {
		return
	}
	defer g.unlock()
	if call.Result != (result{}) {
		return
	}
	ended := result{Outcome: pb.Outcome_OUTCOME_EXITED}
	if call.Args[0] == "work" {
		g.memory.Disk.Files = append(g.memory.Disk.Files, call.Args[1])
	} else {
		lines := slices.Clone(g.memory.Disk.Files)
		for id := range g.memory.Disk.Undone {
			if len(call.Args) > 1 {
				lines = append(lines, undoneMark+id)
			}
		}
		ended.Output = strings.Join(lines, "\n")
	}
	g.finish(call, ended)
}

// finish gives a running call its result. A call with an ID is flushed before anyone can see that result.
func (g *fakeGuest) finish(call *fakeCall, ended result) {
	if call.Result != (result{}) {
		return
	}
	call.Result = ended
	g.memory.LastCall = time.Now()
	if call.ID != "" {
		g.memory.Disk.Calls[call.ID] = ended
		g.flush(true)
	}
}

func (g *fakeGuest) waitFor(ctx context.Context, call *fakeCall) (result, error) {
	if err := g.lock(ctx, func() bool { return call.Result != result{} }); err != nil {
		return result{}, err
	}
	defer g.mu.Unlock()
	return call.Result, nil
}
