//go:build linux

package diffrelay

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	waxvmv1 "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func printing(output io.Reader) Runner {
	return func(_ context.Context, read func(io.Reader) error, _ ...string) error { return read(output) }
}

func discard(*waxvmv1.DiffResponse) error { return nil }

func TestBatches(t *testing.T) {
	var output bytes.Buffer
	add := func(count int, path string, follows bool) {
		for range count {
			_ = wire.WriteOK(&output, wire.DiffDifference, wire.Difference{New: wire.FileVersion{Path: path}, ContentsFollow: follows}.Pack())
		}
	}
	_ = wire.WriteOK(&output, wire.DiffDir, "/work")
	add(protocol.MaxDifferences+2, "a", false)
	add(1, "b", true)
	_ = wire.WriteOK(&output, wire.DiffData, "bytes")
	add(20, strings.Repeat("c", wire.MaxDiffPath), false)

	var got []string
	err := new(Relay).Diff(t.Context(), printing(&output), wire.DiffRequest{}, &waxvmv1.DiffSpan{Id: []byte("id")}, func(r *waxvmv1.DiffResponse) error {
		got = append(got, fmt.Sprintf("%s%s%s%d", r.GetSpan().GetId(), r.GetSpan().GetDir(), r.GetData(), len(r.GetDifferences().GetDifferences())))
		return nil
	})
	if want := "id/work0 512 3 bytes0 16 4"; strings.Join(got, " ") != want || err != nil {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
}

func TestFailuresHaveKinds(t *testing.T) {
	for step, kind := range map[string]errkind.Kind{
		wire.StepDirectory: errkind.NotFound, wire.StepPath: errkind.Invalid, wire.StepLimit: errkind.Exhausted, "": errkind.Other,
	} {
		var output bytes.Buffer
		_ = wire.WriteFailure(&output, &wire.Failure{Step: step, Message: "why"})
		if err := new(Relay).Diff(t.Context(), printing(&output), wire.DiffRequest{}, nil, discard); !kind.Matches(err) || err.Error() != "why" {
			t.Errorf("the step %q gives %#v", step, err)
		}
	}
	for _, dir := range []string{"/a\x00", strings.Repeat("/", wire.MaxDiffPath+1)} {
		if err := new(Relay).Diff(t.Context(), nil, wire.DiffRequest{Dir: dir}, nil, discard); !errkind.Invalid.Matches(err) {
			t.Errorf("%.10q gives %v", dir, err)
		}
	}
}

func TestTooManyDiffsAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Relay
		diff := func(output io.Reader) error {
			return r.Diff(t.Context(), printing(output), wire.DiffRequest{}, nil, discard)
		}
		stalled, end := io.Pipe()
		for range maxRunning {
			go func() { _ = diff(stalled) }()
		}
		synctest.Wait()
		if err := diff(new(bytes.Buffer)); !errkind.Exhausted.Matches(err) {
			t.Errorf("a diff past the limit gives %v", err)
		}
		end.Close()
		synctest.Wait()
		if err := diff(new(bytes.Buffer)); err != nil {
			t.Errorf("a later diff gives %v", err)
		}
	})
}
