//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestBadKeysAreRefusedAtOnce(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		expired := w.newKey(host.Key{Project: "a", Expires: time.Now().Add(time.Hour)})
		w.withKey(" " + expired + "\r\n")
		time.Sleep(time.Hour)
		began := time.Now()
		for key, words := range map[string]string{"": "needs a key", expired[:20]: "malformed", protocol.NewKey(): "no such key", expired: "expired at"} {
			wantError(t, errorOf(w.tryKey(key)), host.ErrUnauthenticated, words)
		}
		wantTook(t, "the refusals", began, 0)
	})
}

func TestAKeysEndEndsItsStreams(t *testing.T) {
	for words, end := range map[string]func(*world){
		"removed": func(w *world) { must(w.t, w.client.RemoveKey(w.t.Context(), "key")) },
		"expired": func(*world) { time.Sleep(time.Hour - time.Minute) },
	} {
		scenario(t, sharedHost, func(t *testing.T, w *world) {
			h := w.withKey(w.newKey(host.Key{Name: "key", Project: "a", Expires: time.Now().Add(time.Hour)}))
			other := w.withKey(w.newKey(host.Key{Project: "a"}))
			s := w.createIn(h, "box", host.Spec{})
			stalled, feed := io.Pipe()
			defer feed.Close()
			call := inBackground(t.Context(), func(context.Context) error { return w.work(s, "long", 2*time.Hour).Run() })
			upload := inBackground(t.Context(), func(ctx context.Context) error { return errorOf(h.Import(ctx, "copy", stalled)) })
			kept := inBackground(t.Context(), func(context.Context) error { return w.work(w.through(other, s), "kept", 90*time.Minute).Run() })
			time.Sleep(time.Minute)

			end(w)
			wantError(t, <-call, host.ErrUnauthenticated, words)
			time.Sleep(2 * time.Second)
			w.wantEntries("projects/a/sessions", "box") // the host has given up the import, whose client sends nothing
			feed.Close()
			wantError(t, <-upload, host.ErrUnauthenticated)
			must(t, <-kept)
		})
	}
}

func TestKeysOutliveTheHostAndAreStoredAsHashes(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		key, removed := w.newKey(host.Key{Name: "ci", Project: "a"}), w.newKey(host.Key{Name: "old", Project: "a"})
		wantError(t, errorOf(w.client.CreateKey(t.Context(), host.Key{Name: "ci", Project: "default"})), fs.ErrExist)
		wantError(t, errorOf(w.client.CreateKey(t.Context(), host.Key{Project: "none"})), fs.ErrNotExist, "no project")
		wantError(t, errorOf(w.client.CreateKey(t.Context(), host.Key{Project: "a", Session: "none"})), fs.ErrNotExist)
		wantError(t, errorOf(w.client.CreateKey(t.Context(), host.Key{Project: "a", Expires: time.Now()})), fs.ErrInvalid, "expired already")
		must(t, w.client.RemoveKey(t.Context(), "old"))
		h := w.withKey(key)
		w.restartHost()

		w.createIn(h, "box", host.Spec{})
		wantError(t, errorOf(w.tryKey(removed)), host.ErrUnauthenticated)
		stored, err := os.ReadFile(w.path("keys.json"))
		must(t, err)
		if digits := strings.TrimPrefix(key, protocol.KeyPrefix); strings.Contains(string(stored)+w.logText(), digits) {
			t.Error("the key is in the host's files or log")
		}
	})
}

func TestDamagedRecordsAdmitNoKeyAndLoseNothing(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, a, b := t.Context(), w.tenant("a", host.Limits{Sessions: 1}), w.tenant("b", host.Limits{})
		w.createIn(a, "box", host.Spec{})
		w.rewrite("projects/a/project.json", func(text []byte) []byte { return text[:20] })
		w.rewrite("projects/b/project.json", func(text []byte) []byte { return append([]byte("\uFEFF"), text...) })
		w.restartHost()
		wantError(t, errorOf(a.List(ctx)), host.ErrDamaged)
		must(t, errors.Join(errorOf(b.List(ctx)), errorOf(w.operatorIn("a").Session(ctx, "box"))))
		w.setLimits("a", func(*host.Limits) {})
		must(t, errorOf(a.Session(ctx, "box")))

		var good []byte
		w.rewrite("keys.json", func(text []byte) []byte {
			good = text
			return bytes.Replace(text, []byte(`"format": 1`), []byte(`"format": 2`), 1)
		})
		w.restartHost()
		wantError(t, errorOf(a.List(ctx)), host.ErrUnauthenticated)
		wantError(t, errorOf(w.client.CreateKey(ctx, host.Key{Project: "a"})), host.ErrNewerFormat, "keys.json")
		w.rewrite("keys.json", func([]byte) []byte { return good })
		w.restartHost()
		must(t, errorOf(a.List(ctx)))
	})
}

func TestASessionsKeyUsesThatSessionAndEndsWithIt(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, owner := t.Context(), w.tenant("a", host.Limits{})
		w.createIn(owner, "other", host.Spec{})
		own := w.createIn(owner, "own", host.Spec{})
		h := w.withKey(w.newKey(host.Key{Project: "a", Session: "own"}))
		s := w.through(h, own)
		must(t, errors.Join(w.work(s, "file", 0).Run(), s.Pause(ctx), s.Sleep(ctx), s.Export(ctx, io.Discard, host.ExportOptions{})))
		if all, err := h.List(ctx); len(all) != 1 || all[0].Name != "own" {
			t.Errorf("the key lists %v (%v)", all, err)
		}
		wantError(t, s.Update(ctx, func(*host.Spec) {}), fs.ErrPermission, "a session's key")
		wantError(t, errorOf(s.Fork(ctx, diskOnly, "copy")), fs.ErrPermission)

		must(t, owner.Remove(ctx, "own"))
		w.createIn(owner, "own", host.Spec{})
		wantError(t, errorOf(s.Info(ctx)), host.ErrUnauthenticated)
	})
}

func TestASessionsKeyNeverReachesALaterSessionOfTheSameName(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		w.create("own", host.Spec{})
		h := w.withKey(w.newKey(host.Key{Project: "default", Session: "own"}))
		must(t, os.RemoveAll(w.path("sessions/own"))) // so the host doesn't delete the key
		w.create("own", host.Spec{})
		wantError(t, errorOf(h.Session(t.Context(), "own")), fs.ErrNotExist)
		if all, err := h.List(t.Context()); len(all) != 0 || err != nil {
			t.Errorf("the key lists %v (%v)", all, err)
		}
	})
}

func TestEachChangeIsLoggedWithItsKeysName(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		key := w.newKey(host.Key{Name: "laptop", Project: "a"})
		h := w.withKey(key)
		s := w.createIn(h, "box", host.Spec{Secrets: []host.Secret{{Name: "KEY", Hosts: []string{"a.test"}}}})
		call := s.Command(t.Context(), "work", "hunter2", "0s")
		call.ID = "line\nbreak"
		must(t, errors.Join(call.Run(), s.SetSecret(t.Context(), "KEY", "hunter2")))
		must(t, h.Remove(t.Context(), w.createIn(h, "gone", host.Spec{}).Name()))
		wantError(t, errorOf(pb.NewFileServiceClient(w.rawConnBy(w.dialNetwork)).Change(toSession(showing(t.Context(), key), "gone"), &pb.ChangeRequest{})), nil)
		wantError(t, errorOf(h.Create(t.Context(), "box", host.Spec{})), fs.ErrExist)
		wantError(t, h.Drain(t.Context()), fs.ErrPermission, "only the operator")
		synctest.Wait()
		const who = "key=laptop project=a from=pipe"
		for _, line := range []string{
			"msg=change rpc=CreateKey name=laptop project=a",
			"msg=change rpc=CreateSession " + who + " session=box",
			"msg=change rpc=Run " + who + ` session=box id="line\nbreak"`,
			"msg=change rpc=SetSecret " + who + " session=box name=KEY",
			`msg="change failed" rpc=CreateSession ` + who,
			`msg="change failed" rpc=Change ` + who + " session=gone",
			"msg=refused rpc=Drain " + who,
		} {
			if !strings.Contains(w.logText(), line) {
				t.Errorf("the log lacks %s", line)
			}
		}
		if strings.Contains(w.logText(), "hunter2") {
			t.Error("the log has a secret's value, or a call's argument")
		}
	})
}

func TestATryOfAnAwakeSessionIsLoggedUnlessItIsRefused(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		key := w.newKey(host.Key{Project: "a"})
		w.createIn(w.withKey(key), "box", host.Spec{})
		ctx, conn := toSession(showing(t.Context(), key), "box"), w.rawConnBy(w.dialNetwork)
		try := func(boot string) error {
			stream, err := pb.NewCallServiceClient(conn).Run(metadata.AppendToOutgoingContext(ctx, protocol.BootHeader, protocol.IfAwake+boot))
			must(t, err)
			start := &pb.Start{Command: &pb.Command{Args: [][]byte{[]byte("work"), []byte("file"), []byte("0s")}}}
			_ = stream.Send(&pb.RunRequest{Request: &pb.RunRequest_Start{Start: start}}) // Recv reports the error
			return errorOf(stream.Recv())
		}
		wantError(t, try("earlier"), nil, "not awake")
		if log := w.logText(); strings.Contains(log, "rpc=Run") {
			t.Errorf("the log has the refused try:\n%s", log)
		}

		awake, err := pb.NewSessionServiceClient(conn).WakeSession(ctx, &pb.WakeSessionRequest{Name: "box"})
		must(t, err)
		must(t, try(awake.GetBoot()))
		if log := w.logText(); strings.Count(log, "msg=change rpc=Run") != 1 {
			t.Errorf("the log should have the call once:\n%s", log)
		}
	})
}

func TestStubsGetHealthWithoutAKeyAndReflectionWithOne(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		conn, key := w.rawConnBy(w.dialNetwork), w.newKey(host.Key{Project: "a"})
		health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		must(t, err)
		wantEqual(t, "the host's health", health.GetStatus(), grpc_health_v1.HealthCheckResponse_SERVING)

		describe := func(ctx context.Context) (*grpc_reflection_v1.ServerReflectionResponse, error) {
			stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
			must(t, err)
			_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{ // Recv reports the error
				MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "waxvm.v1.CallService"},
			})
			return stream.Recv()
		}
		wantEqual(t, "reflection without a key", status.Code(errorOf(describe(t.Context()))), codes.Unauthenticated)
		if response, err := describe(showing(t.Context(), key)); len(response.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
			t.Errorf("reflection gave %v (%v)", response, err)
		}
		_, err = pb.NewCallServiceClient(conn).ListCalls(showing(t.Context(), key), &pb.ListCallsRequest{})
		wantError(t, err, nil, `send its name in the header "waxvm-session"`)
	})
}

func TestACallResumesWhenItsLinkIsCut(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		s := w.createIn(w.tenant("a", host.Limits{}), "box", host.Spec{})
		call := inBackground(t.Context(), func(context.Context) error { return w.work(s, "file", time.Minute).Run() })
		time.Sleep(10 * time.Second)
		w.host().clients.cut()
		time.Sleep(10 * time.Second)
		w.restartHost()
		must(t, <-call)
		w.wantRuns("file", 1)

		w.stopHost()
		wantError(t, errorOf(w.tryKey(protocol.NewKey())), host.ErrUnreachable)
		wantError(t, s.Wake(t.Context()), host.ErrUnreachable)
	})
}

// A silentConn loses all that passes, once silent is set. Neither end is told.
type silentConn struct {
	net.Conn
	silent *atomic.Bool
}

func (c silentConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.silent.Load() {
			return n, err
		}
	}
}

func (c silentConn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestACallResumesWhenItsLinkGoesSilent(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		var current atomic.Pointer[atomic.Bool]
		h, err := host.ConnectRemote(t.Context(), host.Remote{
			URL: "http://localhost:1", Key: w.newKey(host.Key{Project: "a"}),
			Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
				conn, err := w.dialNetwork(ctx)
				current.Store(new(atomic.Bool))
				return silentConn{conn, current.Load()}, err
			},
		})
		must(t, err)
		defer h.Close()
		call := w.work(w.createIn(h, "box", host.Spec{}), "file", time.Second)
		must(t, call.Start())
		current.Load().Store(true)
		began := time.Now()
		must(t, call.Wait())
		wantTook(t, "noticing the silence", began, 20*time.Second)
		w.wantRuns("file", 1)
	})
}

func TestTheOperatorCanActAsAKeyWithOnlyItsRights(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx := t.Context()
		hash, err := protocol.HashKey(w.newKey(host.Key{Name: "laptop", Project: "a"}))
		must(t, err)
		w.create("operators", host.Spec{})
		h := w.client.ActAs(hash, "192.0.2.7:1")
		s := w.createIn(h, "box", host.Spec{})
		wantError(t, errorOf(h.Session(ctx, "operators")), fs.ErrNotExist)
		wantError(t, errorOf(h.Keys(ctx)), fs.ErrPermission)
		for _, wrong := range []string{"", hash[:16], hash[:63] + "x"} {
			wantError(t, errorOf(w.client.ActAs(wrong, "").List(ctx)), host.ErrUnauthenticated)
		}
		other := w.tenant("b", host.Limits{})
		wantError(t, errorOf(other.ActAs(hash, "").Session(ctx, "box")), fs.ErrNotExist)
		if line := "msg=change rpc=CreateSession key=laptop project=a from=192.0.2.7:1 session=box"; !strings.Contains(w.logText(), line) {
			t.Errorf("the log lacks %s", line)
		}

		w.setLimits("a", func(l *host.Limits) { l.Streams = 16 })
		var calls []*host.Cmd
		for range 16 {
			calls = append(calls, w.work(s, "file", time.Hour))
			must(t, calls[len(calls)-1].Start())
		}
		wantError(t, errorOf(h.List(ctx)), host.ErrExhausted)
		must(t, w.client.RemoveKey(ctx, "laptop"))
		for _, call := range calls {
			wantError(t, call.Wait(), host.ErrUnauthenticated)
		}
	})
}
