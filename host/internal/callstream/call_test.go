package callstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host/internal/route"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

var (
	cat          = &pb.Command{Args: [][]byte{[]byte("cat")}}
	errBootEnded = errkind.Interrupted.Errorf("the boot has ended")
)

// startCall starts a call in the boot "boot-1", and returns it with its first stream once the process runs.
func startCall(ctx context.Context, server *fakeServer, config Config) (*Call, *fakeRPC) {
	server.t.Helper()
	call := Start(ctx, server.route(), config)
	server.answerWake("boot-1")
	stream, _ := server.acceptRun()
	stream.sendStarted(&pb.Started{Serial: 7})
	if !call.WaitStarted() {
		server.t.Fatalf("the call did not start: %v", call.Wait().Err)
	}
	return call, stream
}

func wantExited(t *testing.T, end End) {
	t.Helper()
	if end.Err != nil || end.Result.GetOutcome() != pb.Outcome_OUTCOME_EXITED {
		t.Errorf("the call ended with %v, %v; want an exit", end.Result, end.Err)
	}
}

func wantNoMoreRPCs(t *testing.T, server *fakeServer) {
	t.Helper()
	synctest.Wait()
	if len(server.rpcs) > 0 {
		t.Errorf("the client went on to call %s", (<-server.rpcs).method)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestCutStreamLosesAndRepeatsNoOutput(t *testing.T) {
	const text = "abcdef"
	for cut := range len(text) + 1 {
		for _, writeTime := range []time.Duration{0, time.Second} {
			synctest.Test(t, func(t *testing.T) {
				var got []byte
				stdout := writerFunc(func(p []byte) (int, error) {
					time.Sleep(writeTime)
					got = append(got, p...)
					return len(p), nil
				})
				server := newFakeServer(t)
				call, first := startCall(t.Context(), server, Config{Command: cat, Stdout: stdout})
				for i := range cut {
					first.sendOutput(&pb.Output{Offset: int64(i), Data: []byte{text[i]}})
				}
				first.end(errLost)

				second, start := server.acceptRun()
				if start.GetSerial() != 7 {
					t.Errorf("the client resumed run %d, want 7", start.GetSerial())
				}
				second.sendStarted(&pb.Started{Serial: 7})
				if rest := text[start.GetOffset():]; rest != "" {
					second.sendOutput(&pb.Output{Offset: start.GetOffset(), Data: []byte(rest)})
				}
				second.exit()
				wantExited(t, call.Wait())
				if string(got) != text {
					t.Errorf("cut after %d bytes, with writes of %v: got %q, want %q", cut, writeTime, got, text)
				}
			})
		}
	}
}

func TestCutStreamResendsTheInputThatWasNotTaken(t *testing.T) {
	const text = "abcdef"
	for taken := range int64(len(text) + 1) {
		synctest.Test(t, func(t *testing.T) {
			server := newFakeServer(t)
			call, first := startCall(t.Context(), server, Config{Command: cat, Stdin: iotest.OneByteReader(strings.NewReader(text))})
			if got := readInput(t, first, 0); got != text {
				t.Errorf("the first stream got %q, want %q", got, text)
			}
			first.sendInputTaken(taken)
			first.end(errLost)

			// Input that is pending also makes the client wake the session, in case it is paused.
			second := <-server.rpcs
			for second.method != pb.CallService_Run_FullMethodName {
				second.responses <- new(pb.WakeSessionResponse)
				second = <-server.rpcs
			}
			second.receive()
			second.sendStarted(new(pb.Started))
			if got := readInput(t, second, taken); got != text[taken:] {
				t.Errorf("with %d bytes taken, the second stream got %q, want %q", taken, got, text[taken:])
			}
			second.exit()
			wantExited(t, call.Wait())
		})
	}
}

// readInput returns a stream's input up to its end. The input must continue from offset without gaps.
func readInput(t *testing.T, stream *fakeRPC, offset int64) string {
	t.Helper()
	var all []byte
	for {
		input := stream.receive().GetInput()
		if want := offset + int64(len(all)); input == nil || input.GetOffset() != want {
			t.Fatalf("got the input %v, want the offset %d", input, want)
		}
		all = append(all, input.GetData()...)
		if input.GetEof() {
			return string(all)
		}
	}
}

func TestCallWithoutAnIDNeverStartsInASecondBoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		call := Start(t.Context(), server.route(), Config{Command: cat})
		server.answerWake("boot-1")
		first, firstStart := server.acceptRun()
		first.end(errLost) // before any answer, so the process may or may not have started

		second, secondStart := server.acceptRun()
		if boot := second.header(protocol.BootHeader); boot != "boot-1" || !bytes.Equal(firstStart.GetToken(), secondStart.GetToken()) {
			t.Errorf("the second stream is for the boot %q, want boot-1 and the same token", boot)
		}
		second.end(errBootEnded)
		if end := call.Wait(); end.Err != nil || end.Result.GetOutcome() != pb.Outcome_OUTCOME_INTERRUPTED {
			t.Errorf("the call ended with %v, %v; want an interruption", end.Result, end.Err)
		}
		wantNoMoreRPCs(t, server)
	})
}

func TestCallThatWasRefusedStartsInTheNextBoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		call := Start(t.Context(), server.route(), Config{Command: cat})
		server.answerWake("boot-1")
		first, _ := server.acceptRun()
		first.end(errBootEnded)

		if id := server.answerWake("boot-2").header(protocol.SessionIDHeader); id != "id-1" {
			t.Errorf("the second wake is for the session %q, want id-1", id)
		}
		second, _ := server.acceptRun()
		if boot := second.header(protocol.BootHeader); boot != "boot-2" {
			t.Errorf("the second stream is for the boot %q, want boot-2", boot)
		}
		second.exit()
		wantExited(t, call.Wait())
	})
}

func TestCallWithAnIDIsBoundToItsSessionButNotItsBoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		call, first := startCall(t.Context(), server, Config{ID: "call", Command: cat})
		signaled := make(chan error)
		go func() { signaled <- call.Signal(syscall.SIGTERM) }()
		signal := server.accept(pb.CallService_Signal_FullMethodName)
		signal.responses <- new(pb.SignalResponse)
		if err := <-signaled; err != nil {
			t.Error(err)
		}
		first.end(errBootEnded)
		second, _ := server.acceptRun()
		for _, r := range []*fakeRPC{first, signal, second} {
			if id, boot := r.header(protocol.SessionIDHeader), r.header(protocol.BootHeader); id != "id-1" || boot != "" {
				t.Errorf("%s is for the session %q and the boot %q, want id-1 and any boot", r.method, id, boot)
			}
		}
		second.end(errkind.NotFound.Errorf("the name belongs to another session"))
		if err := call.Wait().Err; !errkind.NotFound.Matches(err) {
			t.Errorf("got %v, want the server's refusal", err)
		}
		wantNoMoreRPCs(t, server)
	})
}

func TestCancelDuringTheWakeNeverStartsTheCall(t *testing.T) {
	for _, id := range []string{"", "call"} {
		synctest.Test(t, func(t *testing.T) {
			server := newFakeServer(t)
			ctx, cancel := context.WithCancel(t.Context())
			began := time.Now()
			call := Start(ctx, server.route(), Config{ID: id, Command: cat})
			server.accept(pb.SessionService_WakeSession_FullMethodName)
			cancel()
			if err := call.Wait().Err; !errors.Is(err, context.Canceled) || call.WaitStarted() || time.Since(began) > 0 {
				t.Errorf("with the ID %q, got %v after %v; want a cancellation at once", id, err, time.Since(began))
			}
			wantNoMoreRPCs(t, server)
		})
	}
}

func TestOnlyInputResumesAPausedSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeServer(t)
		stdin, keyboard := io.Pipe()
		defer keyboard.Close()
		call, first := startCall(t.Context(), server, Config{Command: cat, Stdin: stdin})
		first.end(errLost)
		second, _ := server.acceptRun()
		if second.header(protocol.NoResumeHeader) != "1" {
			t.Error("reconnecting would resume the session")
		}
		time.Sleep(time.Hour)
		wantNoMoreRPCs(t, server)

		_, _ = keyboard.Write([]byte("x")) // the wake below shows that it arrived
		if id := server.answerWake("boot-1").header(protocol.SessionIDHeader); id != "id-1" {
			t.Errorf("the wake is for the session %q, want id-1", id)
		}
		second.exit()
		wantExited(t, call.Wait())
	})
}

func TestLeavingWaitsBrieflyForTheGuest(t *testing.T) {
	for _, guestTakes := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			server := newFakeServer(t)
			call, stream := startCall(t.Context(), server, Config{Command: cat})
			began := time.Now()
			call.Leave()
			if request := stream.receive(); request != nil {
				t.Errorf("got %v, want the client to close its side", request)
			}
			defer time.AfterFunc(guestTakes, func() { stream.end(io.EOF) }).Stop()
			err := call.Wait().Err
			if want := min(guestTakes, leaveTimeout); !errors.Is(err, context.Canceled) || time.Since(began) != want {
				t.Errorf("got %v after %v, want a cancellation after %v", err, time.Since(began), want)
			}
			wantNoMoreRPCs(t, server)
		})
	}
}

func TestFailedReadLeavesWithoutEndingTheInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call, stream := startCall(t.Context(), newFakeServer(t), Config{Command: cat, Stdin: iotest.ErrReader(syscall.EIO)})
		if request := stream.receive(); request != nil {
			t.Errorf("got %v, want the client to close its side", request)
		}
		if err := call.Wait().Err; !errors.Is(err, syscall.EIO) {
			t.Errorf("got %v, want the reader's error", err)
		}
	})
}

func TestJoiningWithInputThatIsNeverTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call, stream := startCall(t.Context(), newFakeServer(t), Config{ID: "call", Stdin: strings.NewReader("late")})
		stream.exit()
		if err := call.Wait().Err; !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("got %v, want fs.ErrInvalid", err)
		}
	})
}

func TestGapsAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr strings.Builder
		call, stream := startCall(t.Context(), newFakeServer(t), Config{ID: "call", Command: cat, Stdout: &stdout, Stderr: &stderr})
		stream.sendOutput(&pb.Output{Data: []byte("head")})
		stream.sendOutput(&pb.Output{Offset: 4, Lost: 10})
		stream.sendOutput(&pb.Output{Offset: 14, Data: []byte("tail"), Stderr: true})
		stream.exit()
		if gaps := call.Wait().Gaps; !slices.Equal(gaps, []Gap{{4, 10}}) || stdout.String() != "head" || stderr.String() != "tail" {
			t.Errorf("got %q and %q with the gaps %v", &stdout, &stderr, gaps)
		}
	})
}

func TestGuestThatLiesAboutOutputOffsets(t *testing.T) {
	for name, lie := range map[string]*pb.Output{
		"skips ahead":  {Offset: 3, Data: []byte("x")},
		"goes back":    {Offset: 1, Data: []byte("x")},
		"stands still": {Offset: 2},
		"negative gap": {Offset: 2, Data: []byte("xx"), Lost: -1},
		"overflows":    {Offset: 2, Lost: math.MaxInt64},
	} {
		synctest.Test(t, func(t *testing.T) {
			var stdout strings.Builder
			call, stream := startCall(t.Context(), newFakeServer(t), Config{Command: cat, Stdout: &stdout})
			stream.sendOutput(&pb.Output{Data: []byte("ok")})
			stream.sendOutput(lie)
			stream.exit()
			if end := call.Wait(); end.Result != nil || end.Err == nil || !strings.Contains(end.Err.Error(), "when 2 was due") || stdout.String() != "ok" {
				t.Errorf("%s: got %q, %v, %v; want only the honest output, and an error", name, &stdout, end.Result, end.Err)
			}
		})
	}
}

func TestGuestThatLiesAboutTheInputOffset(t *testing.T) {
	for _, offset := range []int64{-1, math.MinInt64, math.MaxInt64} {
		synctest.Test(t, func(t *testing.T) {
			server := newFakeServer(t)
			call := Start(t.Context(), server.route(), Config{ID: "call", Stdin: strings.NewReader("x")})
			server.answerWake("boot-1")
			stream, _ := server.acceptRun()
			stream.sendStarted(&pb.Started{InputOffset: offset})
			if err := call.Wait().Err; err == nil || !strings.Contains(err.Error(), "bytes of input") {
				t.Errorf("the offset %d gave %v, want a refusal", offset, err)
			}
		})
	}
}

// secondCall runs one call in the boot "boot-1", starts another, and returns that one with its first stream.
func secondCall(t *testing.T, server *fakeServer, config Config) (*Call, *fakeRPC) {
	t.Helper()
	to := server.route()
	to.Boots = new(route.Boots)
	first := Start(t.Context(), to, Config{Command: cat})
	server.answerWake("boot-1")
	stream, _ := server.acceptRun()
	stream.exit()
	wantExited(t, first.Wait())

	second := Start(t.Context(), to, config)
	stream, _ = server.acceptRun()
	if id, boot := stream.header(protocol.SessionIDHeader), stream.header(protocol.BootHeader); id != "id-1" || boot != protocol.IfAwake+"boot-1" {
		t.Errorf("a call with no wake is for the session %q and the boot %q", id, boot)
	}
	return second, stream
}

func TestCallWithNoWakeStaysBoundAfterALostStream(t *testing.T) {
	for id, want := range map[string]string{"": "boot-1", "call": ""} {
		synctest.Test(t, func(t *testing.T) {
			server := newFakeServer(t)
			call, first := secondCall(t, server, Config{ID: id, Command: cat})
			first.end(errLost)
			second, _ := server.acceptRun()
			if session, boot := second.header(protocol.SessionIDHeader), second.header(protocol.BootHeader); session != "id-1" || boot != want {
				t.Errorf("with the ID %q, the second stream is for the session %q and the boot %q, want id-1 and %q", id, session, boot, want)
			}
			second.exit()
			wantExited(t, call.Wait())
		})
	}
}

func TestCallWakesASessionThatHasLeftItsLastBoot(t *testing.T) {
	for _, refusal := range []error{errBootEnded, errkind.NotFound.Errorf("the name belongs to another session")} {
		synctest.Test(t, func(t *testing.T) {
			server := newFakeServer(t)
			call, first := secondCall(t, server, Config{Command: cat})
			first.end(refusal)
			if id := server.answerWake("boot-2").header(protocol.SessionIDHeader); id != "" {
				t.Errorf("after %q, the wake is only for the session %q", refusal, id)
			}
			second, _ := server.acceptRun()
			if boot := second.header(protocol.BootHeader); boot != "boot-2" {
				t.Errorf("after %q, the second stream is for the boot %q, want boot-2", refusal, boot)
			}
			second.exit()
			wantExited(t, call.Wait())
		})
	}
}
