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
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/retry"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A flakyClient is a remote client that loses its connection at a chosen moment.
type flakyClient struct {
	*host.Host
	t        *testing.T
	loseWhen atomic.Pointer[func(received int) bool]
	onDial   atomic.Pointer[func()]
}

func (w *world) flakyClient() *flakyClient {
	c := &flakyClient{t: w.t}
	h, err := host.ConnectWith(func(ctx context.Context) (net.Conn, error) {
		if onDial := c.onDial.Swap(nil); onDial != nil {
			(*onDial)()
		}
		conn, err := w.dial(ctx)
		if err != nil {
			return nil, err
		}
		return &flakyConn{Conn: conn, client: c}, nil
	})
	must(w.t, err)
	must(w.t, errorOf(h.Load(w.t.Context()))) // makes the first connection
	c.Host = h
	w.t.Cleanup(func() {
		h.Close()
		if c.loseWhen.Load() != nil || c.onDial.Load() != nil {
			w.t.Error("the client never lost its connection")
		}
	})
	return c
}

// loseAnswerOnce drops the first data that arrives while a condition holds, and closes the connection.
func (c *flakyClient) loseAnswerOnce(when func(received int) bool) {
	if c.loseWhen.Swap(&when) != nil {
		c.t.Error("the previous answer was never lost")
	}
}

// beforeRedial makes the client's next connection wait for a function.
func (c *flakyClient) beforeRedial(do func()) { c.onDial.Store(&do) }

type flakyConn struct {
	net.Conn
	client   *flakyClient
	received int
}

func (c *flakyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received += n
	if when := c.client.loseWhen.Load(); when != nil && (*when)(c.received) {
		c.client.loseWhen.Store(nil)
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func TestChangesOutlastALostAnswer(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, flaky := t.Context(), w.flakyClient()
		loseAnswerOnceThereIs := func(path string) { flaky.loseAnswerOnce(func(int) bool { return w.has(path) }) }

		loseAnswerOnceThereIs("sessions/a")
		s, err := flaky.Create(ctx, "a", host.Spec{})
		must(t, err)
		wantError(t, errorOf(flaky.Create(ctx, "a", host.Spec{})), fs.ErrExist)

		loseAnswerOnceThereIs("snapshots/snap")
		must(t, s.Snapshot(ctx, "snap", diskOnly))
		loseAnswerOnceThereIs("sessions/b")
		must(t, errorOf(flaky.Create(ctx, "b", host.Spec{From: "snap"})))
		loseAnswerOnceThereIs("sessions/d")
		must(t, errorOf(s.Fork(ctx, diskOnly, "c", "d")))
		loseAnswerOnceThereIs("sessions/e")
		must(t, errorOf(flaky.Import(ctx, "e", bytes.NewBuffer(w.export(s, host.ExportOptions{}))))) // a Buffer can't seek
		flaky.loseAnswerOnce(func(int) bool { return !w.has("snapshots/snap") })
		must(t, flaky.RemoveSnapshot(ctx, "snap"))

		w.wantEntries("sessions", "a", "b", "c", "d", "e")
		w.wantEntries("snapshots")
	})
}

func TestRetriedUpdateAppliesOnce(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s, flaky := w.create("box", host.Spec{}), w.flakyClient()
		flaky.loseAnswerOnce(func(int) bool {
			record, _ := os.ReadFile(w.path("sessions/box/session.json"))
			return bytes.Contains(record, []byte("tally"))
		})
		flaky.beforeRedial(func() { w.update(s, func(spec *host.Spec) { spec.Labels["other"] = "client" }) })
		w.update(w.through(flaky.Host, s), func(spec *host.Spec) { spec.Labels["tally"] += "I" })
		wantEqual(t, "the labels", w.info(s).Spec.Labels, map[string]string{"tally": "I", "other": "client"})
	})
}

// createLarge makes a session whose export takes many messages.
func (w *world) createLarge(name string) *host.Session {
	w.addImage("large", strings.Repeat("data", 1<<20))
	return w.create(name, host.Spec{Image: "large"})
}

func midway(received int) bool { return received > 2<<20 }

func TestExportResumesByteForByte(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s, flaky := w.createLarge("box"), w.flakyClient()
		flaky.loseAnswerOnce(midway)
		if !bytes.Equal(w.export(w.through(flaky.Host, s), host.ExportOptions{}), w.export(s, host.ExportOptions{})) {
			t.Error("the resumed export differs from an undisturbed one")
		}
	})
}

func TestExportDoesNotResumeAfterAChange(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s, flaky := w.createLarge("box"), w.flakyClient()
		flaky.loseAnswerOnce(midway)
		flaky.beforeRedial(func() { w.update(s, func(spec *host.Spec) { spec.CPUs = 2 }) })
		wantError(t, w.through(flaky.Host, s).Export(t.Context(), io.Discard, host.ExportOptions{}), host.ErrInterrupted, "has changed")
	})
}

// An interruptingReader calls interrupt after each read.
type interruptingReader struct {
	io.ReadSeeker
	interrupt func()
}

func (r interruptingReader) Read(p []byte) (int, error) {
	defer r.interrupt()
	return r.ReadSeeker.Read(p)
}

func TestImportStartsAgainOnlyIfItsInputCanSeek(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		stream := w.export(w.create("source", host.Spec{}), host.ExportOptions{})
		restart := func() {
			synctest.Wait() // gRPC itself would repeat a request that the host had not yet seen
			w.restartHost()
		}
		input := func() io.ReadSeeker { return interruptingReader{bytes.NewReader(stream), sync.OnceFunc(restart)} }
		must(t, errorOf(w.client.Import(t.Context(), "from-file", input())))
		wantError(t, errorOf(w.client.Import(t.Context(), "from-pipe", struct{ io.Reader }{input()})), host.ErrInterrupted, "import it again")
		w.wantEntries("sessions", "from-file", "source")
	})
}

func TestRequestsWaitForTheDaemonToRestart(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		ctx, h := t.Context(), w.client
		w.create("old", host.Spec{})
		w.stopHost()
		listed := inBackground(ctx, func(ctx context.Context) error { return errorOf(h.List(ctx)) })
		created := inBackground(ctx, func(ctx context.Context) error { return errorOf(h.Create(ctx, "new", host.Spec{})) })
		removed := inBackground(ctx, func(ctx context.Context) error { return h.Remove(ctx, "old") })
		time.Sleep(retry.Limit - 5*time.Second)
		must(t, w.startHost())
		must(t, errors.Join(<-listed, <-created, <-removed))
		w.wantEntries("sessions", "new")
	})
}

func TestRequestGivesUpOnADaemonThatStaysDown(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.stopHost()
		began := time.Now()
		wantError(t, errorOf(w.client.List(t.Context())), nil, "no connection for 1m0s")
		wantTook(t, "the request", began, retry.Limit)
	})
}

func TestCallSurvivesEveryLostConnection(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		call := w.work(w.create("box", host.Spec{}), "file", time.Minute)
		must(t, call.Start())
		for _, lose := range []func(){
			func() { w.host().clients.cut() },
			func() { w.runningVMs()[0].conns.cut() },
			func() {
				w.host().kill()
				w.restartHost()
			},
		} {
			lose()
			time.Sleep(5 * time.Second)
		}
		must(t, call.Wait())
		w.wantRuns("file", 1)
		w.wantBoots(1)
	})
}

func TestARepeatedPauseStillSaysThatTheSessionSlept(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		w.createAwake("box", host.Spec{})
		w.setDiskFull(true)
		sessions := pb.NewSessionServiceClient(w.rawConn())
		for range 2 {
			wantError(t, errorOf(sessions.PauseSession(t.Context(), &pb.PauseSessionRequest{Name: "box", RequestId: "same"})), nil, "put to sleep instead")
		}
	})
}
