//go:build linux

package lifecycle

import (
	"bytes"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestCallWithoutAnIDSurvivesReconnects(t *testing.T) {
	t.Parallel()
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "cut", host.Spec{})
	checkStreamsSurvive(t, s,
		func() { process.cut(clientConn) },
		func() { process.cut(guestConn) },
		func() { process.kill(); process.start() })

	// This caller closes while its host is dead, so the guest is never told. It must kill the call by itself.
	caller := process.connect()
	holder := rig.LockHolder(rig.Context(t), t, rig.Session(t, caller, s.Name()), "sleep 600")
	rig.WantNext(t, rig.StartReading(t, holder), "held\n")
	vm := rig.VM(t, s)
	process.kill()
	rig.CloseHost(t, caller)
	if err := holder.Wait(); !errors.Is(err, host.ErrClosed) {
		t.Errorf("a call on a closed host gave %v, want ErrClosed", err)
	}
	process.start()
	rig.AwaitUnlock(t, s, holder)
	rig.WantSameVM(t, s, vm)
}

// checkStreamsSurvive pipes data through one call. It injects a fault after every MiB, while both directions are full.
func checkStreamsSurvive(t *testing.T, s *host.Session, faults ...func()) {
	const step = 1 << 20
	steps := len(faults) * rig.UnlessShort(3, 1)
	input := make([]byte, (steps+4)*step)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input) // never fails
	var stderr strings.Builder
	cmd := rig.Script(t, s, "echo run >>/root/runs; echo before >&2; cat; echo after >&2")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	stdout := rig.StartReading(t, cmd)
	var got bytes.Buffer
	for i := range steps {
		_, err := io.CopyN(&got, stdout, step)
		rig.Must(t, err)
		faults[i%len(faults)]()
	}
	_, err := got.ReadFrom(stdout)
	rig.Must(t, errors.Join(err, cmd.Wait()))
	if !bytes.Equal(got.Bytes(), input) || stderr.String() != "before\nafter\n" {
		t.Errorf("%d bytes came back as %d, with the stderr %q; want the same bytes", len(input), got.Len(), &stderr)
	}
	rig.WantOutput(t, s, "cat /root/runs", "run\n")
}

// A busy stream moves to a connection of its own, and does so again after each fault.
func TestBusyStreamsSurviveReconnectsAndAPause(t *testing.T) {
	t.Parallel()
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "fast", host.Spec{})
	cut := func() { process.cut(guestConn) }
	pause := func() { rig.Pause(t, s); rig.Must(t, s.Wake(rig.Context(t))) }
	checkLargeWriteSurvives(t, process, s, cut, pause)
	checkFastOutputSurvives(t, process, s, func() { process.cut(clientConn) }, cut, func() { process.kill(); process.start() }, pause)
}

// A hookedReader calls a function whenever a read finds the end of its data.
type hookedReader struct {
	io.ReadSeeker
	atEnd func()
}

func (r hookedReader) Read(p []byte) (int, error) {
	n, err := r.ReadSeeker.Read(p)
	if errors.Is(err, io.EOF) {
		r.atEnd()
	}
	return n, err
}

// checkLargeWriteSurvives injects each fault while a write is on its bypass, and has yet to be committed.
func checkLargeWriteSurvives(t *testing.T, process *hostProcess, s *host.Session, faults ...func()) {
	content := make([]byte, 8<<20+1)                 // well over what is buffered, and what it takes to move
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	misses := 0
	rig.Must(t, s.WriteFileFrom(rig.Context(t), "/large", hookedReader{bytes.NewReader(content), func() {
		switch {
		case len(faults) == 0:
		case process.hasBypass():
			faults[0]()
			faults = faults[1:]
		case misses < 2: // on a busy machine the dial can time out, so the write gets another try
			misses++
			process.cut(guestConn)
		}
	}}, 0o644))
	if len(faults) > 0 {
		t.Errorf("the write had no bypass for %d of its faults", len(faults))
	}
	rig.WantOutput(t, s, "md5sum </large; rm /large", fmt.Sprintf("%x  -\n", md5.Sum(content)))
}

// checkFastOutputSurvives injects each fault while a call's output is on its bypass.
func checkFastOutputSurvives(t *testing.T, process *hostProcess, s *host.Session, faults ...func()) {
	const step = 12 << 20 // well over what is buffered, and what it takes to move
	block := make([]byte, 3<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block) // never fails
	rig.Must(t, s.WriteFile(rig.Context(t), "/block", block, 0o644))
	blocks := (len(faults) + 1) * step / len(block)
	cmd := rig.Script(t, s, fmt.Sprintf("for i in $(seq %d); do dd if=/block bs=1M status=none; done", blocks))
	stdout := rig.StartReading(t, cmd)
	var got bytes.Buffer
	bypasses := 0
	for _, fault := range faults {
		rig.Must(t, rig.ErrOf(io.CopyN(&got, stdout, step)))
		if process.hasBypass() {
			bypasses++
		}
		fault()
	}
	if bypasses < 2 { // on a busy machine a dial can time out
		t.Errorf("the output had a bypass at %d of %d faults", bypasses, len(faults))
	}
	_, err := got.ReadFrom(stdout)
	rig.Must(t, errors.Join(err, cmd.Wait()))
	if !bytes.Equal(got.Bytes(), bytes.Repeat(block, blocks)) {
		t.Errorf("got %d bytes, want the same %d that were written", got.Len(), blocks*len(block))
	}
}
