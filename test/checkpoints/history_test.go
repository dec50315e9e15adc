//go:build linux

package checkpoints

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
	"github.com/waxvm/waxvm/test/internal/treelist/listing"
)

var seed = flag.Uint64("seed", 1, "the `seed` of the random histories")

// A history makes random changes to a session's files, and undoes them. It compares each diff, patch and undo with full listings.
type history struct {
	t       *testing.T
	random  *rand.Rand
	dir     string
	daemon  *rig.KillableDaemon
	host    *host.Host
	session *host.Session

	tree     listing.Tree // as it is now
	steps    []*step
	oldest   int                      // the first step whose checkpoint no restore has dropped
	saved    listing.Tree             // what the snapshot "saved" has
	took     map[string]time.Duration // by the latest call and the latest undo that met no kill
	kills    int
	compared map[host.ChangeKind]int
}

// A step is a call or an undo that has been recorded.
type step struct {
	id            string
	before, after listing.Tree
	target        *step // what an undo went back to before; nil for a call

	args        []string
	printed     string // differs each time that the call runs
	interrupted bool
}

func TestRandomHistory(t *testing.T) {
	t.Parallel()
	h := newHistory(t, *seed)
	h.play("call call call save undo call redo call killed-call call killed-undo call undo restore call")
	h.finish()
}

func newHistory(t *testing.T, seed uint64) *history {
	t.Logf("the seed is %d", seed)
	h := &history{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), dir: rig.StateDir(t),
		took: map[string]time.Duration{}, compared: map[host.ChangeKind]int{},
	}
	h.daemon = rig.StartKillableDaemon(t, h.dir)
	var err error
	h.host, err = host.Connect(filepath.Join(h.dir, "waxvm.sock"))
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, h.host.Close()) })
	addTreeImage(t, h.host)
	h.session = rig.Create(t, h.host, "box", host.Spec{Image: "tree", Memory: rig.MinMemory, Checkpoints: 1000})
	h.tree = listWork(t, h.session)
	return h
}

// play makes some moves, and checks the diffs after each.
func (h *history) play(moves string) {
	for move := range strings.FieldsSeq(moves) {
		h.t.Logf("step %d: %s", len(h.steps), move)
		switch what, kill := strings.CutPrefix(move, "killed-"); what {
		case "call":
			h.call(kill)
		case "undo":
			h.undo(h.pick(func(*step) bool { return true }), kill)
		case "redo":
			h.undo(h.pick(func(s *step) bool { return s.target != nil }), kill)
		case "save":
			h.save()
		case "restore":
			h.restore(kill)
		default:
			h.t.Fatalf("there is no move %q", move)
		}
		if h.oldest < len(h.steps) {
			h.checkDiffs()
		}
	}
}

func (h *history) finish() {
	h.replayAll()
	h.t.Logf("compared these changes: %v", h.compared)
	if len(h.compared) < 4 {
		h.t.Error("some kind of change has never come up")
	}
}

// pick returns a random step that has a checkpoint, or nil. Half of the time it is the latest that suits.
func (h *history) pick(suits func(*step) bool) *step {
	steps := slices.DeleteFunc(slices.Clone(h.steps[h.oldest:]), func(s *step) bool { return !s.changedFiles() || !suits(s) })
	if len(steps) == 0 {
		return nil
	}
	return steps[max(h.random.IntN(len(steps)), h.random.IntN(2)*(len(steps)-1))]
}

func (s *step) changedFiles() bool { return treeDifference(s.before, s.after) != "" }

func (h *history) record(s *step) {
	s.before, s.after = h.tree, listWork(h.t, h.session)
	h.tree, h.steps = s.after, append(h.steps, s)
}

func (h *history) call(kill bool) {
	count := 1 + h.random.IntN([]int{3, 12, 40}[h.random.IntN(3)])
	s := &step{id: fmt.Sprint("call-", len(h.steps)), args: []string{"-rework", fmt.Sprint(h.random.Uint64()), fmt.Sprint(count), "/work"}}
	if err := h.perform("call", kill, func(ctx context.Context) error { return h.run(ctx, s) }); err != nil || s.interrupted {
		rig.Must(h.t, h.run(rig.Context(h.t), s)) // it runs now, if it had not been recorded
	}
	if s.interrupted && !kill {
		h.t.Fatalf("%s was interrupted without a kill", s.id)
	}
	h.record(s)
}

// run runs a call, or gets its replay.
func (h *history) run(ctx context.Context, s *step) error {
	cmd := h.session.Command(ctx, "/mix", s.args...)
	cmd.ID = s.id
	printed, err := cmd.Output()
	exit, ended := errors.AsType[*host.ExitError](err)
	s.printed, s.interrupted = string(printed), ended && exit.Outcome == host.Interrupted
	if s.interrupted {
		return nil
	} else if ended {
		h.t.Errorf("%s has failed: %v: %s", s.id, err, exit.Stderr)
	}
	return err
}

func (h *history) undo(target *step, kill bool) {
	if target == nil {
		return
	}
	s := &step{id: fmt.Sprint("undo-", len(h.steps)), target: target}
	h.t.Logf("%s goes back to before %s", s.id, target.id)
	if err := h.perform("undo", kill, func(ctx context.Context) error { return h.sendUndo(ctx, s) }); err != nil {
		h.wantOldOr(target.before)
		rig.Must(h.t, h.sendUndo(rig.Context(h.t), s))
	}
	h.record(s)
	h.wantTree("after "+s.id, target.before, s.after)
}

func (h *history) sendUndo(ctx context.Context, s *step) error {
	return rig.ErrOf(h.session.Undo(ctx, s.target.id, host.UndoOptions{ID: s.id}))
}

func (h *history) save() {
	if h.saved != nil {
		rig.Must(h.t, h.host.RemoveSnapshot(rig.Context(h.t), "saved"))
	}
	rig.Must(h.t, h.session.Snapshot(rig.Context(h.t), "saved", host.SnapshotOptions{}))
	h.saved = h.tree
}

func (h *history) restore(kill bool) {
	restore := func(ctx context.Context) error { return h.session.Restore(ctx, "saved") }
	if err := h.perform("restore", kill, restore); err != nil {
		h.wantOldOr(h.saved)
		rig.Must(h.t, restore(rig.Context(h.t)))
	}
	h.tree = listWork(h.t, h.session)
	h.wantTree("after the restore", h.saved, h.tree)
	if dropped := h.pick(func(*step) bool { return true }); dropped != nil {
		rig.WantKind(h.t, h.session.WritePatch(rig.Context(h.t), io.Discard, host.DiffOptions{ID: dropped.id}), fs.ErrNotExist)
	}
	h.oldest = len(h.steps)
	h.replayAll()
}

func (h *history) wantTree(when string, want, got listing.Tree) {
	h.t.Helper()
	if diff := treeDifference(want, got); diff != "" {
		h.t.Fatalf("the tree %s (-want +got):\n%.6000s", when, diff)
	}
}

// wantOldOr checks that an operation that has failed has done all of its work or none.
func (h *history) wantOldOr(wanted listing.Tree) {
	h.t.Helper()
	if got := listWork(h.t, h.session); treeDifference(h.tree, got) != "" {
		h.wantTree("after a kill is not the old one, nor the new one", wanted, got)
		h.t.Log("the kill has left the new tree")
	}
}

// perform runs an operation, and may kill the daemon, the VMM or both at a random moment of it. Only a kill may make it fail.
func (h *history) perform(name string, kill bool, operation func(context.Context) error) error {
	ctx, giveUp := context.WithCancel(rig.Context(h.t))
	defer giveUp()
	if !kill {
		began := time.Now()
		rig.Must(h.t, operation(ctx))
		h.took[name] = time.Since(began)
		return nil
	}
	vmm := rig.VMMProcess(h.t, h.session)
	victims := []string{"VMM", "daemon", "daemon and VMM"}[h.random.IntN(3)]
	// The library would send an undo or a restore again, and so hide what the kill has left.
	if h.kills++; name != "call" && h.kills%2 == 0 {
		victims = "client, daemon and VMM"
	}
	delay := time.Duration(h.random.Float64() * float64(h.took[name]))
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = operation(ctx)
	}()
	time.Sleep(delay) // the kill comes at a random point in the work
	if victims != "VMM" {
		h.daemon.Kill()
	}
	if victims != "daemon" {
		vmm.KillIfRunning()
	}
	if strings.HasPrefix(victims, "client") {
		giveUp()
		<-done
	}
	if victims != "VMM" {
		h.daemon.Start()
	}
	<-done
	h.t.Logf("killed the %s after %v of about %v; the error is %v", victims, delay, h.took[name], err)
	if victims == "daemon" {
		rig.Must(h.t, err)
	}
	// The host may learn only from its next request that the VM has gone.
	rig.PollUntil(h.t, "the session runs a call", func() bool { return h.session.Command(rig.Context(h.t), "/mix", "0", "0").Run() == nil })
	return err
}

// replayAll repeats each call and each undo, none of which may run again.
func (h *history) replayAll() {
	for _, s := range h.steps {
		if s.target != nil {
			rig.Must(h.t, h.sendUndo(rig.Context(h.t), s))
			continue
		}
		replay := *s
		rig.Must(h.t, h.run(rig.Context(h.t), &replay))
		if replay.printed != s.printed || replay.interrupted != s.interrupted {
			h.t.Errorf("%s has run again: it printed %q, and now prints %q", s.id, s.printed, replay.printed)
		}
	}
	h.wantTree("after the replays", h.tree, listWork(h.t, h.session))
}

// checkDiffs compares the latest step, some earlier step, and all that has happened since some step.
func (h *history) checkDiffs() {
	if latest := h.steps[len(h.steps)-1]; latest.changedFiles() {
		h.check(host.DiffOptions{ID: latest.id}, latest.before, latest.after, ".")
	}
	all := func(*step) bool { return true }
	if s := h.pick(all); s != nil {
		h.check(host.DiffOptions{ID: s.id}, s.before, s.after, h.pickDir(s.before, s.after))
		s = h.pick(all)
		h.check(host.DiffOptions{ID: s.id, Since: true}, s.before, h.tree, ".")
		wantChanges(h.t, h.session, host.DiffOptions{ID: s.id, Since: true}, belowWork(s.before), belowWork(h.tree))
	}
}

// pickDir returns a directory of the old tree or the new. No link leads to it in either.
func (h *history) pickDir(old, current listing.Tree) string {
	tree := []listing.Tree{old, current}[h.random.IntN(2)]
	dirs := slices.DeleteFunc(slices.Sorted(maps.Keys(tree)), func(name string) bool {
		for above := name; above != "."; above = path.Dir(above) {
			if old[above].Mode.Type() == fs.ModeSymlink || current[above].Mode.Type() == fs.ModeSymlink {
				return true
			}
		}
		return !tree[name].Mode.IsDir()
	})
	return dirs[h.random.IntN(len(dirs))]
}

func (h *history) check(options host.DiffOptions, old, current listing.Tree, dir string) {
	h.t.Helper()
	options.Dir, old, current = path.Join("/work", dir), subtree(old, dir), subtree(current, dir)
	for _, change := range wantChanges(h.t, h.session, options, old, current) {
		h.compared[change.Kind]++
	}
	wantPatch(h.t, h.session, options, old, current)
}
