//go:build linux

package seal

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func hostileSession(t *testing.T, config host.Config) *host.Session {
	t.Helper()
	program, err := fixture.Program(rig.Context(t), "test/internal/hostile")
	rig.Must(t, err)
	config.Assets = rig.AssetsWithBootImage(t, fixture.Files{"dev/": nil, "init": program})
	config.Blanks = "off" // this init can't be saved as a blank VM
	s := rig.Create(t, rig.OpenHost(t, config), "hostile", host.Spec{Memory: rig.MinMemory, IdleTimeout: -1})
	rig.Must(t, s.Wake(rig.Context(t)))
	return s
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test is not parallel, because it measures the heap of the whole process.
func TestHostileGuest(t *testing.T) {
	s := hostileSession(t, host.Config{})
	before := liveHeap()
	for attack, says := range map[string]string{"oversized": "larger than max", "misplaced": "offset", "malformed": "unmarshal", "ranting": `\x1b[2J`} {
		err := s.Command(rig.Context(t), attack).Run()
		if _, ours := errors.AsType[*host.Error](err); !ours || len(err.Error()) > 5000 {
			t.Fatalf("%s gave %.200v", attack, err)
		}
		rig.WantWords(t, err, says)
	}
	for _, attack := range []string{"silent", "chatter", "endless"} {
		ctx, cancel := context.WithCancel(rig.Context(t))
		cmd := s.Command(ctx, attack)
		rig.Must(t, cmd.Start())
		time.Sleep(time.Second) // give the guest time to do harm
		if grown := liveHeap() - before; grown > 32<<20 {
			t.Errorf("%s has swollen the host by %d bytes", attack, grown)
		}
		cancel()
		rig.WantKind(t, cmd.Wait(), context.Canceled)
	}
	logs, err := s.Logs(rig.Context(t))
	rig.Must(t, err)
	if len(logs.Audit) == 0 || len(logs.Audit) > 2<<20+8192 || strings.Contains(string(logs.Audit), "\x1b") {
		t.Errorf("the audit log has %d bytes: %.200q", len(logs.Audit), logs.Audit)
	}
}
