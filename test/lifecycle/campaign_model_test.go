//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A model records what a session has acknowledged to its client. Only one worker uses it at a time.
type model struct {
	*host.Session
	files map[string]string // the contents of each file in /root/kept whose write was acknowledged
	ids   []string          // the IDs of all the calls that were tried
	acked map[string]bool   // the IDs of the calls that succeeded
	// undone has the IDs of the calls that an undo or a restore was to take back. A value says whether that was acknowledged.
	undone map[string]bool

	hasCheckpoints bool
}

func newModel(s *host.Session, hasCheckpoints bool) *model {
	return &model{s, map[string]string{}, nil, map[string]bool{}, map[string]bool{}, hasCheckpoints}
}

// A violation is a broken promise, as opposed to an operation that failed and said so.
type violation struct{ error }

// contentsOf returns up to about 600 kB of text that depends only on the name.
func contentsOf(name string) string {
	return strings.Repeat(name+"\n", int(1+crc32.ChecksumIEEE([]byte(name))%40000))
}

// run makes the call with this ID. The script syncs the record of its start, so a second run shows even after a crash.
// It does not sync its file, because waxvm must do that.
func (m *model) run(ctx context.Context, id string) (*host.Result, error) {
	cmd := m.Command(ctx, "sh", "-ec", `echo $0 >>/root/ran; sync /root/ran; mkdir -p /root/kept; cat >/root/kept/$0; echo $0`, id)
	cmd.ID, cmd.Stdin = id, strings.NewReader(contentsOf(id))
	printed, err := cmd.Output()
	if err == nil && string(printed) != id+"\n" {
		err = violation{fmt.Errorf("%s printed %q", id, printed)}
	}
	return cmd.Result, err
}

func (m *model) call(ctx context.Context, id string) error {
	m.ids = append(m.ids, id)
	_, err := m.run(ctx, id)
	if err == nil {
		m.files[id], m.acked[id] = contentsOf(id), true
	}
	return err
}

// retry repeats a recent call. A call that was acknowledged must succeed again. Any other may have been interrupted.
func (m *model) retry(ctx context.Context, random *rand.Rand) error {
	id := m.ids[len(m.ids)-1-random.IntN(min(len(m.ids), 20))]
	_, err := m.run(ctx, id)
	_, ran := errors.AsType[*host.ExitError](err)
	_, tried := errors.AsType[*host.StartError](err)
	switch {
	case !ran && !tried:
		return err
	case m.acked[id]:
		return violation{fmt.Errorf("%s was acknowledged, and now gives: %w", id, err)}
	}
	return nil
}

// callAndTakeBack makes a call, and has takeBack undo it. Whether or not that succeeds, the call's replay must say
// that it was undone exactly if its file is gone.
func (m *model) callAndTakeBack(ctx context.Context, id string, takeBack func() error) error {
	if err := m.call(ctx, id); err != nil {
		return err
	}
	failure := takeBack()
	delete(m.files, id)
	m.undone[id] = failure == nil
	replay, err := m.run(ctx, id)
	if err != nil {
		return errors.Join(failure, err)
	}
	_, err = m.Stat(ctx, "/root/kept/"+id)
	isGone := errors.Is(err, os.ErrNotExist)
	if err != nil && !isGone {
		return errors.Join(failure, err)
	}
	if replay.Undone != isGone || failure == nil && !isGone {
		return violation{errors.Join(failure, fmt.Errorf("the replay of %s is undone: %t; its file is gone: %t", id, replay.Undone, isGone))}
	}
	return errors.Join(failure, m.verify(ctx))
}

func (m *model) undo(ctx context.Context, id string) error {
	return m.callAndTakeBack(ctx, id, func() error { return rig.ErrOf(m.Undo(ctx, id, host.UndoOptions{})) })
}

// restore leaves a snapshot that has the call's ID as its name.
func (m *model) restore(ctx context.Context, id string) error {
	if err := m.Snapshot(ctx, id, host.SnapshotOptions{WithCheckpoints: true}); err != nil {
		return err
	}
	return m.callAndTakeBack(ctx, id, func() error { return m.Restore(ctx, id) })
}

func (m *model) writeFile(ctx context.Context, name string) error {
	err := m.MkdirAll(ctx, "/root/kept", 0o755)
	if err == nil {
		err = m.WriteFile(ctx, "/root/kept/"+name, []byte(contentsOf(name)), 0o644)
	}
	if err == nil {
		m.files[name] = contentsOf(name)
	}
	return err
}

// prune deletes files, so that the disk stays small and has blocks to give back.
func (m *model) prune(ctx context.Context) error {
	const kept = 6
	names := slices.Sorted(maps.Keys(m.files))
	for _, name := range names[:max(0, len(names)-kept)] {
		delete(m.files, name)
	}
	args := append([]string{"-c", `mkdir -p /root/kept; cd /root/kept; for f in *; do case " $* " in *" $f "*) ;; *) rm -f "$f";; esac; done`, "sh"}, slices.Collect(maps.Keys(m.files))...)
	return m.Command(ctx, "sh", args...).Run()
}

// verify checks the guest's disk against the model.
func (m *model) verify(ctx context.Context) error {
	for name, want := range m.files {
		got, err := m.ReadFile(ctx, "/root/kept/"+name)
		if errors.Is(err, os.ErrNotExist) || err == nil && string(got) != want {
			return violation{fmt.Errorf("%s was acknowledged with %d bytes, and has %d", name, len(want), len(got))}
		} else if err != nil {
			return err
		}
	}
	ran, err := m.ReadFile(ctx, "/root/ran")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	runs := map[string]int{}
	for id := range strings.FieldsSeq(strings.ReplaceAll(string(ran), "\x00", "")) {
		runs[id]++
		if runs[id] > 1 || m.undone[id] { // the trace of an undone call's first run is gone
			return violation{fmt.Errorf("%s has run twice", id)}
		}
	}
	for id := range m.acked {
		if _, takenBack := m.undone[id]; runs[id] == 0 && !takenBack {
			return violation{fmt.Errorf("%s was acknowledged, and has left no trace", id)}
		}
	}
	return nil
}

func (m *model) copyAs(s *host.Session) *model {
	return &model{s, maps.Clone(m.files), slices.Clone(m.ids), maps.Clone(m.acked), maps.Clone(m.undone), m.hasCheckpoints}
}
