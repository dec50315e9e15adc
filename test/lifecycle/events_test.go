//go:build linux

package lifecycle

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestEventsAndUsageFollowASession(t *testing.T) {
	t.Parallel()
	seen, outside, ctx := newEvents(), rig.NewUpstream(t), rig.Context(t)
	outside.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s%[1]s", body)
	})
	config, spec := host.Config{Dir: rig.StateDir(t), Egress: fixture.Gateway(), OnEvent: seen.hook}, outside.Spec
	spec.Memory = rig.MinMemory
	h, began := rig.OpenHost(t, config), time.Now()
	s := rig.Create(t, h, "box", spec)
	rig.WantOutput(t, s, "head -c 100000 /dev/zero | curl -sS --data-binary @- http://"+rig.APIHost+"/echo | wc -c", "200000\n")
	seen.wantNext(t, "box", host.SessionWoke, "used")
	var first host.Usage
	rig.PollUntil(t, "the last bytes that were passed on are counted", func() bool {
		first = rig.Info(t, s).Usage
		return first.Received >= 200000
	})
	if first.Sent/1000 != 100 || first.Received/1000 != 200 || first.Awake <= 0 || first.CPU <= 0 || first.Disk <= 0 {
		t.Errorf("the usage is %+v", first)
	}

	rig.CloseHost(t, h)
	h = rig.OpenHost(t, config)
	s = rig.Session(t, h, "box")
	seen.wantNext(t, "box", host.SessionAdopted, "earlier host")
	rig.Must(t, s.Pause(ctx))
	seen.wantNext(t, "box", host.SessionPaused, "asked")
	paused := rig.Info(t, s).Usage
	if paused.Sent != first.Sent || paused.Awake <= first.Awake || paused.Awake > time.Since(began) || paused.CPU < first.CPU || paused.Disk <= first.Disk {
		t.Errorf("after %v, the usage has gone from %+v to %+v", time.Since(began), first, paused)
	}
	if later := rig.Info(t, s).Usage; later != paused {
		t.Errorf("the usage of a paused session went from %+v to %+v", paused, later)
	}

	rig.Must(t, s.Wake(ctx))
	seen.wantNext(t, "box", host.SessionRestored, "used")
	rig.VMMProcess(t, s).Kill()
	seen.wantNext(t, "box", host.SessionCrashed, "the VM died")
}

// events collects a host's events for a test to check in order.
type events chan host.SessionEvent

func newEvents() events { return make(events, 1024) }

func (e events) hook(event host.SessionEvent) { e <- event }

// wantNext checks the next event. Its reason must contain words.
func (e events) wantNext(t *testing.T, session string, kind host.SessionEventKind, words string) {
	t.Helper()
	select {
	case got := <-e:
		if got.Session != session || got.Kind != kind || !strings.Contains(got.Reason, words) || got.Time.IsZero() {
			t.Fatalf("got %+v, want %s %s with %q", got, session, kind, words)
		}
	case <-rig.Context(t).Done():
		t.Fatalf("still waiting until %s %s", session, kind)
	}
}
