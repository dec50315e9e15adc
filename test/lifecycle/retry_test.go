//go:build linux

package lifecycle

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A flakyListener closes a connection just before one chosen write, as if the daemon had died.
type flakyListener struct {
	net.Listener
	mu      sync.Mutex
	drop    func(written int) bool // called before each write until it returns true
	written int
}

func (l *flakyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return flakyConn{conn, l}, err
}

type flakyConn struct {
	net.Conn
	listener *flakyListener
}

func (c flakyConn) Write(p []byte) (int, error) {
	l := c.listener
	l.mu.Lock()
	l.written += len(p)
	if l.drop != nil && l.drop(l.written) {
		l.drop = nil
		c.Close()
	}
	l.mu.Unlock()
	return c.Conn.Write(p)
}

// during calls do, and closes the connection once drop returns true. The test fails if that never happens.
func (l *flakyListener) during(t *testing.T, drop func(written int) bool, do func() error) error {
	t.Helper()
	l.mu.Lock()
	l.drop, l.written = drop, 0
	l.mu.Unlock()
	err := do()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drop != nil {
		t.Fatalf("no connection was dropped, and it gave %v", err)
	}
	return err
}

func serveFlakily(t *testing.T, h *host.Host) (*host.Host, *flakyListener) {
	socket := filepath.Join(rig.TempDir, "flaky.sock")
	plain, err := net.Listen("unix", socket)
	rig.Must(t, err)
	listener, served := &flakyListener{Listener: plain}, make(chan error)
	go func() { served <- h.Serve(t.Context(), listener) }()
	client, err := host.Connect(socket)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, errors.Join(client.Close(), <-served)) })
	return client, listener
}

func TestChangesOutlastALostAnswer(t *testing.T) {
	t.Parallel()
	ctx, dir := rig.Context(t), rig.StateDir(t)
	rig.AddImage(t, dir, "big", fixture.Files{"file": bytes.Repeat([]byte("data"), 4<<20)})
	local := rig.OpenHost(t, host.Config{Dir: dir})
	h, listener := serveFlakily(t, local)
	exists := func(path string) func(int) bool {
		return func(int) bool { _, err := os.Stat(filepath.Join(dir, path)); return err == nil }
	}
	var s *host.Session
	rig.Must(t, listener.during(t, exists("sessions/a"), func() (err error) {
		s, err = h.Create(ctx, "a", host.Spec{Image: "big"})
		return err
	}))
	updated := func(int) bool { // once the update is stored, another client updates too
		return strings.Contains(rig.ReadText(t, rig.SessionPath(dir, "a", "session.json")), "count") &&
			rig.Session(t, local, "a").Update(ctx, func(spec *host.Spec) { spec.Labels["other"] = "1" }) == nil
	}
	rig.Must(t, listener.during(t, updated, func() error { return s.Update(ctx, func(spec *host.Spec) { spec.Labels["count"] += "I" }) }))
	if got := rig.Info(t, s).Spec.Labels["count"]; got != "I" {
		t.Errorf("the update was made %d times", len(got))
	}
	rig.Must(t, listener.during(t, exists("snapshots/t"), func() error { return s.Snapshot(ctx, "t", host.SnapshotOptions{}) }))
	rig.Must(t, listener.during(t, exists("sessions/c"), func() error { _, err := s.Fork(ctx, host.SnapshotOptions{}, "b", "c"); return err }))
	_, err := h.Create(ctx, "a", host.Spec{})
	rig.WantKind(t, err, fs.ErrExist)

	whole, midway := export(t, s, host.ExportOptions{}), func(written int) bool { return written > 5<<20 }
	var resumed bytes.Buffer
	rig.Must(t, listener.during(t, midway, func() error { return s.Export(ctx, &resumed, host.ExportOptions{}) }))
	if !bytes.Equal(resumed.Bytes(), whole) {
		t.Errorf("an export of %d bytes has %d after it was resumed, or differs", len(whole), resumed.Len())
	}
	changeMidway := func(written int) bool {
		return midway(written) && rig.Session(t, local, "a").Update(ctx, func(spec *host.Spec) { spec.CPUs = 2 }) == nil
	}
	rig.WantKind(t, listener.during(t, changeMidway, func() error { return s.Export(ctx, io.Discard, host.ExportOptions{}) }), host.ErrInterrupted, "has changed")

	importAs := func(name string, r io.Reader) func() error {
		return func() error { _, err := h.Import(ctx, name, r); return err }
	}
	pipe, atOnce := func() io.Reader { return bytes.NewBuffer(whole) }, func(int) bool { return true }
	rig.Must(t, listener.during(t, atOnce, importAs("d", bytes.NewReader(whole))))
	rig.Must(t, listener.during(t, exists("sessions/e"), importAs("e", pipe())))
	rig.WantKind(t, listener.during(t, atOnce, importAs("f", pipe())), host.ErrInterrupted, "import it again")

	rig.Must(t, listener.during(t, func(n int) bool { return !exists("snapshots/t")(n) }, func() error { return h.RemoveSnapshot(ctx, "t") }))
	replaced := func(int) bool { _, err := local.Create(ctx, "b", host.Spec{}); return err == nil }
	rig.Must(t, listener.during(t, replaced, func() error { return h.Remove(ctx, "b") }))
	rig.WantKind(t, h.Remove(ctx, "f"), fs.ErrNotExist)
	if left, _ := filepath.Glob(dir + "/s*s/*"); len(left) != 5 {
		t.Errorf("the directory has %q, want a, the new b, c, d and e", left)
	}
}
