//go:build linux

package egress

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/examples/agent/standin"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// TestAgentBox follows a hosted agent from start to end, with the example harness and a stand-in for the model.
func TestAgentBox(t *testing.T) {
	t.Parallel()
	const (
		memory = 256 << 20
		write  = "echo remember >/root/note; echo $ANTHROPIC_API_KEY >/root/token"
		read   = "cat /root/note"
		crash  = "echo ran >>/root/runs; kill -9 $PPID"
	)
	ctx, dir, key := rig.Context(t), rig.StateDir(t), "fake-key-"+rand.Text()
	model, err := standin.Start(key, map[string]string{"write": write, "read": read, "crash": crash, "stop_reason=max_tokens": crash})
	rig.Must(t, err)
	t.Cleanup(model.Close)
	_, err = rig.OpenImages(t, dir).Add(ctx, "harness", filepath.Join(rig.BinDir, "harness.img"))
	rig.Must(t, err)
	h := rig.OpenHost(t, host.Config{Dir: dir, Egress: fixture.Gateway()})
	s := rig.Create(t, h, "box", host.Spec{
		Memory: memory, Disk: 256 << 20, IdleTimeout: -1,
		Tools:     []host.ToolDisk{{Image: "harness", Path: "/opt/harness"}},
		Harness:   []string{"/opt/harness/harness"},
		Allow:     []string{standin.Host},
		Secrets:   []host.Secret{{Name: "ANTHROPIC_API_KEY", Hosts: []string{standin.Host}}},
		ConnectTo: map[string]string{standin.Host + ":443": model.Address}, UpstreamCA: model.CA,
	})
	rig.Must(t, s.SetSecret(ctx, "ANTHROPIC_API_KEY", key))

	expectTurn := func(text, command, printed string) {
		t.Helper()
		want := fmt.Sprintf("[stand-in] Our conversation began with \"write\"\n$ %s\n[stand-in] The command printed: %s\n{exit status 0}", command, printed)
		if got, err := rig.SendTurn(t, s, "", text); got != want || err != nil {
			t.Fatalf("%q gave %q and %v, want %q", text, got, err, want)
		}
	}
	expectHeard := func(want ...string) {
		t.Helper()
		if all := model.Requests(); !slices.Equal(all[len(all)-1].Said, want) {
			t.Errorf("the model last heard %q, want %q", all[len(all)-1].Said, want)
		}
	}
	// Finding the token shows that the search would have found the key.
	expectOnlyToken := func(where, token string, parts []*io.SectionReader) {
		t.Helper()
		if hasToken, hasKey := rig.ContainsText(t, parts, token), rig.ContainsText(t, parts, key); !hasToken || hasKey {
			t.Errorf("in %s, the token is found: %t, and the key: %t", where, hasToken, hasKey)
		}
	}

	// A message boots the box, and its tool call writes a file.
	if state := rig.Info(t, s).State; state != host.Asleep {
		t.Fatalf("a new session is %s", state)
	}
	expectTurn("write", write, "(no output)")
	oldToken := strings.TrimSpace(rig.Output(t, rig.Script(t, s, "cat /root/token")))
	expectOnlyToken("the first boot's memory", oldToken, guestRAM(t, s, memory))

	// The box idles out, and a second message resumes it with the transcript and the file.
	rig.SetIdleTimeout(t, s, 100*time.Millisecond)
	rig.AwaitAsleep(t, s)
	rig.SetIdleTimeout(t, s, -1)
	expectTurn("read", read, "remember")
	expectHeard("write", "(no output)", "read", "remember\n")

	// The token has changed, and the old one is refused.
	token := strings.TrimSpace(rig.Output(t, rig.Script(t, s, "echo $ANTHROPIC_API_KEY")))
	if token == oldToken || !strings.HasPrefix(token, "waxvm_") || !strings.HasPrefix(oldToken, "waxvm_") {
		t.Errorf("the token was %q, and is %q", oldToken, token)
	}
	answer := rig.Output(t, s.Command(ctx, "curl", "-sS", "-w", "%{http_code}", "-H", "X-Api-Key: "+oldToken, "-d", "{}", "https://"+standin.Host+"/v1/messages"))
	if !strings.HasSuffix(answer, "401") || !strings.Contains(answer, "earlier boot") {
		t.Errorf("the old token got %q", answer)
	}

	// A harness that dies in a tool call comes back with a transcript that says so.
	if got, err := rig.SendTurn(t, s, "", "crash"); err == nil || !strings.HasSuffix(got, "{signal: killed}") {
		t.Errorf("a crash gave %q and %v", got, err)
	}
	expectTurn("read", read, "remember")
	expectHeard("write", "(no output)", "read", "remember\n", "crash",
		"The harness stopped before this call had a result. It may have run in full, in part or not at all.", "read", "remember\n")

	// A reply that was cut off or refused fails its turn, and its tool call does not run. The harness keeps running.
	harness := rig.Output(t, rig.Script(t, s, "pgrep -x harness"))
	for text, says := range map[string]string{"stop_reason=max_tokens": "cut off", "stop_reason=refusal": "refused"} {
		if got, _ := rig.SendTurn(t, s, "", text); !strings.Contains(got, says) || !strings.HasSuffix(got, "{exit status 1}") {
			t.Errorf("%s gave %q", text, got)
		}
	}
	rig.WantOutput(t, s, "cat /root/runs", "ran\n")

	steerAndInterrupt(t, s, model)
	rig.WantOutput(t, s, "pgrep -x harness", harness)

	requests := model.Requests()
	if len(requests) != 11 {
		t.Errorf("the model got %d requests, want 11", len(requests))
	}
	for _, r := range requests {
		if r.Proto != "HTTP/2.0" || r.Key != key {
			t.Errorf("the model got a request in %s with the key %q", r.Proto, r.Key)
		}
	}

	// The real key is nowhere in the guest's memory or disk.
	expectOnlyToken("the second boot's memory", token, guestRAM(t, s, memory))
	rig.Must(t, s.Sleep(ctx))
	disk, err := os.Open(rig.SessionPath(dir, "box", "disk.img"))
	rig.Must(t, err)
	defer disk.Close()
	info, err := disk.Stat()
	rig.Must(t, err)
	expectOnlyToken("the disk", oldToken, []*io.SectionReader{io.NewSectionReader(disk, 0, info.Size())})
}

// steerAndInterrupt gives a turn input while the model is replying. That input starts a command, which an interrupt stops.
func steerAndInterrupt(t *testing.T, s *host.Session, model *standin.Server) {
	ctx := rig.Context(t)
	asked, markAsked := context.WithCancel(ctx)
	defer markAsked()
	steered, markSteered := context.WithCancel(ctx)
	defer markSteered()
	model.Script("think", standin.Reply{Before: func() {
		markAsked()
		<-steered.Done()
	}})
	model.Script("wait", standin.Reply{Tool: "bash", Input: map[string]any{"command": "sleep infinity"}})

	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { _, _ = rig.SendTurn(t, s, "long", "think") })
	<-asked.Done()
	turn := s.Attach(ctx, "long")
	turn.Stdin = strings.NewReader("wait\n")
	output := rig.StartReading(t, turn)
	rig.ReadUntil(t, output, "> wait")
	markSteered()
	sleeping := func() bool { return rig.Script(t, s, "pgrep -xf 'sleep infinity'").Run() == nil }
	rig.PollUntil(t, "the command runs", sleeping)
	rig.Must(t, s.Interrupt(ctx, "long", time.Minute))
	_, _ = io.Copy(io.Discard, output)
	if err := turn.Wait(); !errors.Is(err, host.ErrInterrupted) {
		t.Errorf("the turn ended with %v", err)
	}
	if sleeping() {
		t.Error("the command survives an interrupt")
	}
}

// guestRAM returns the runs of writable mappings of a session's VMM that are large enough to be its guest's memory.
// Firecracker maps saved memory from its file, and maps new pages over those that the guest frees.
func guestRAM(t *testing.T, s *host.Session, size int64) (parts []*io.SectionReader) {
	t.Helper()
	process := fmt.Sprintf("/proc/%d/", rig.VM(t, s).PID)
	maps, err := os.ReadFile(process + "maps")
	rig.Must(t, err)
	mem, err := os.Open(process + "mem")
	rig.Must(t, err)
	t.Cleanup(func() { mem.Close() })
	var runs [][2]int64
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		if _, err := fmt.Sscanf(line, "%x-%x rw-", &start, &end); err != nil {
			continue
		}
		if last := len(runs) - 1; last >= 0 && runs[last][1] == start {
			runs[last][1] = end
		} else {
			runs = append(runs, [2]int64{start, end})
		}
	}
	for _, run := range runs {
		if length := run[1] - run[0]; length >= size {
			parts = append(parts, io.NewSectionReader(mem, run[0], length))
		}
	}
	return parts
}
