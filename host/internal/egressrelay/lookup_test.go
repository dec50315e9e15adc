//go:build linux

package egressrelay

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/state"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A resolver has the same records for every name.
type resolver struct {
	outbound.Gateway
	asked []string
	texts []string
}

func (r *resolver) LookupSRV(_ context.Context, name string) ([]*net.SRV, error) {
	r.asked = append(r.asked, name)
	return []*net.SRV{{Target: "DB.a.test."}, {Target: "not a name"}}, nil
}

func (r *resolver) LookupTXT(context.Context, string) ([]string, error) { return r.texts, nil }

func newRelay(t *testing.T, gateway outbound.Gateway, allow ...string) (*Relay, state.Dir) {
	store, err := state.Open(state.Options{Dir: t.TempDir(), FS: state.OS, Logger: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	dir, err := store.Sessions.Scratch()
	if err != nil {
		t.Fatal(err)
	}
	r := New(Config{Gateway: gateway, Audit: &AuditLog{Dir: dir, Logger: slog.Default()}})
	if r.policy.rules, err = outbound.ParseRules(allow); err != nil {
		t.Fatal(err)
	}
	return r, dir
}

// The host applies the rules itself, whatever a guest announces.
func TestOnlyAllowedNamesAreLookedUp(t *testing.T) {
	gateway := new(resolver)
	r, dir := newRelay(t, gateway, "a.test", "*.b.test:27017", "_own._udp.c.test")
	allowed := []string{"a.test", "_mongodb._tcp.a.test", "_mongodb._tcp.x.b.test", "_own._udp.c.test"}
	denied := []string{
		"", "data.a.test", "_data._tcp.a.test", "data._mongodb._tcp.a.test", "_mongodb._tcp.data.a.test",
		"_mongodb._tcp._mongodb._tcp.a.test", "_mongodb._tcp.c.test", "A.test", "a.test.", "x\ny.b.test",
	}
	for _, name := range slices.Concat(allowed, denied) {
		answer := r.answer(t.Context(), name, &pb.Lookup{Type: pb.RecordType_RECORD_TYPE_SRV})
		if services := answer.GetServices(); answer.GetFailed() != slices.Contains(denied, name) ||
			!answer.GetFailed() && (len(services) != 1 || services[0].GetTarget() != "db.a.test") {
			t.Errorf("%q got %v", name, answer)
		}
	}
	if !slices.Equal(gateway.asked, allowed) {
		t.Errorf("the resolver was asked for %q, want %q", gateway.asked, allowed)
	}
	if log, err := dir.AuditLog().Read(); strings.Count(string(log), "no rule allows") != len(denied) || strings.Count(string(log), "\n") != len(allowed)+len(denied) {
		t.Errorf("the audit log is %q (%v)", log, err)
	}
}

func TestAnswersAreLimited(t *testing.T) {
	for _, texts := range [][]string{make([]string, maxRecords+1), {strings.Repeat("x", maxAnswer)}} {
		r, _ := newRelay(t, &resolver{texts: texts}, "a.test")
		if answer := r.answer(t.Context(), "a.test", &pb.Lookup{Type: pb.RecordType_RECORD_TYPE_TXT}); !answer.GetFailed() || len(answer.GetTexts()) > 0 {
			t.Errorf("%d records of %d bytes were passed on", len(texts), len(texts[0]))
		}
	}
}
