//go:build linux

package calls

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func openScript(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := rig.ScriptWithID(t, s, text)
	cmd.OpenStdin = true
	return cmd
}

func TestOpenStdinIsFedByOthers(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	first, retry := openScript(t, s, "cat"), openScript(t, s, "cat")
	output := rig.StartReading(t, first)
	rig.Must(t, s.SendInput(ctx, first.ID, []byte("one ")))
	rig.WantNext(t, output, "one ")
	retried := rig.StartReading(t, retry)

	attached := s.Attach(ctx, first.ID)
	keys := rig.StdinPipe(t, attached)
	rig.Must(t, attached.Start())
	fmt.Fprint(keys, "two ")
	rig.WantNext(t, output, "two ")
	rig.WantKind(t, s.SendInput(ctx, first.ID, []byte("locked out")), host.ErrLocked)
	rig.Must(t, attached.Detach())

	rig.Must(t, s.SendInput(ctx, first.ID, nil))
	rig.Must(t, s.SendInput(ctx, first.ID, []byte("three")))
	rig.Must(t, s.CloseInput(ctx, first.ID))
	rig.WantNext(t, output, "three")
	rig.WantNext(t, retried, "one two three")
	rig.Must(t, errors.Join(first.Wait(), retry.Wait()))
	if got := rig.Output(t, openScript(t, s, "cat")); got != "one two three" {
		t.Errorf("the replay gave %q", got)
	}
}

func TestOpenStdinReplaysACallThatHadInput(t *testing.T) {
	s := rig.SharedSession(t)
	first := rig.ScriptWithID(t, s, "cat")
	first.Stdin = strings.NewReader("input")
	rig.Must(t, first.Run())
	if got := rig.Output(t, openScript(t, s, "cat")); got != "input" {
		t.Errorf("the replay gave %q", got)
	}
}

func TestConcurrentSendsArriveWhole(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	const size = 2*protocol.MaxChunk + 1
	var output bytes.Buffer
	cmd := openScript(t, s, "cat")
	cmd.Stdout = &output
	rig.Must(t, cmd.Start())
	var senders sync.WaitGroup
	for _, letter := range []byte("abcdef") {
		senders.Go(func() {
			if err := s.SendInput(ctx, cmd.ID, bytes.Repeat([]byte{letter}, size)); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	rig.Must(t, s.CloseInput(ctx, cmd.ID))
	rig.Must(t, cmd.Wait())
	total, runs := output.Len(), slices.Compact(output.Bytes())
	if slices.Sort(runs); total != 6*size || string(runs) != "abcdef" {
		t.Errorf("the process got %d bytes, in the runs %q", total, runs)
	}
}

func TestSendInputWaitsForTheProcess(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	cmd := openScript(t, s, "exec sleep 1000")
	rig.Must(t, cmd.Start())
	short, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := s.SendInput(short, cmd.ID, make([]byte, 8<<20)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a send that nothing reads gave %v", err)
	}
	rig.Must(t, s.CloseInput(ctx, cmd.ID))
	rig.WantKind(t, s.SendInput(ctx, cmd.ID, []byte("late")), fs.ErrInvalid)
	rig.WantKind(t, s.CloseInput(ctx, cmd.ID), fs.ErrInvalid)
	rig.KillCall(t, cmd)
}

func TestTerminalByID(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	cmd := openScript(t, s, "while read line; do stty size; done")
	cmd.Terminal = &host.TerminalSize{Rows: 24, Columns: 80}
	screen := rig.StartReading(t, cmd)
	rig.Must(t, s.SendInput(ctx, cmd.ID, []byte("a\r")))
	rig.WantNext(t, screen, "a\r\n24 80\r\n")
	rig.Must(t, s.Resize(ctx, cmd.ID, host.TerminalSize{Rows: 50, Columns: 132}))
	rig.WantKind(t, s.CloseInput(ctx, cmd.ID), fs.ErrInvalid, "Ctrl-D")
	rig.Must(t, s.SendInput(ctx, cmd.ID, []byte("b\r")))
	rig.WantNext(t, screen, "b\r\n50 132\r\n")
	rig.Must(t, s.SendInput(ctx, cmd.ID, []byte("\x04")))
	rig.Must(t, cmd.Wait())
}

func TestInputAndResizeAreRefused(t *testing.T) {
	s, ctx := rig.SharedSession(t), rig.Context(t)
	want := func(id string, kind error) {
		t.Helper()
		rig.WantKind(t, s.SendInput(ctx, id, []byte("x")), kind)
		rig.WantKind(t, s.SendInput(ctx, id, nil), kind)
		rig.WantKind(t, s.CloseInput(ctx, id), kind)
		rig.WantKind(t, s.Resize(ctx, id, host.TerminalSize{Rows: 1, Columns: 1}), kind)
	}
	cmd := rig.ScriptWithID(t, s, "exec sleep 1000")
	want("", fs.ErrNotExist)
	want(cmd.ID, fs.ErrNotExist)
	rig.Must(t, cmd.Start())
	want(cmd.ID, fs.ErrInvalid)
	rig.KillCall(t, cmd)
	want(cmd.ID, fs.ErrNotExist)

	withoutID, withStdin := openScript(t, s, "cat"), openScript(t, s, "cat")
	withoutID.ID, withStdin.Stdin = "", strings.NewReader("x")
	rig.WantKind(t, withoutID.Run(), fs.ErrInvalid, "ID")
	rig.WantKind(t, withStdin.Run(), fs.ErrInvalid, "Stdin")
}
