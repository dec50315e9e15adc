//go:build linux

package simulation

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
)

const (
	smallVM    = 128 << 20
	otherImage = "other" // every episode has this image
)

// A client makes random requests, and holds the answers to the model.
type client struct {
	*episode
	random *rand.Rand
}

// An operation acts on one of the episode's sessions.
type operation struct {
	name   string
	weight int
	do     func(client, context.Context, *host.Session, view) error
}

// operations are those that any client makes on any session. Only a session's owner replaces it.
var operations = []operation{
	{"call with an ID", 8, client.callWithID},
	{"call without an ID", 5, client.callWithoutID},
	{"replay", 2, client.replay},
	{"list files", 3, client.checkFiles},
	{"update", 3, client.update},
	{"move", 2, client.move},
	{"restore", 2, client.restore},
	{"undo", 3, client.undo},
	{"describe", 2, client.checkInfo},
	{"sleep", 3, func(_ client, ctx context.Context, s *host.Session, _ view) error { return s.Sleep(ctx) }},
	{"pause", 4, func(_ client, ctx context.Context, s *host.Session, _ view) error { return s.Pause(ctx) }},
	{"wake", 1, func(_ client, ctx context.Context, s *host.Session, _ view) error { return s.Wake(ctx) }},
}

func (c client) upTo(limit time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(limit)))
}
func (c client) oneIn(n int) bool { return c.random.IntN(n) == 0 }
func (c client) anyName() string  { return sessionNames[c.random.IntN(len(sessionNames))] }

// use makes random operations until the episode's time is up. Some it abandons midway.
func (c client) use() {
	var choices []operation
	for _, op := range operations {
		choices = append(choices, slices.Repeat([]operation{op}, op.weight)...)
	}
	for time.Now().Before(c.ends) {
		time.Sleep(c.upTo(time.Second))
		op, name := choices[c.random.IntN(len(choices))], c.anyName()
		ctx, cancel := context.WithCancel(context.Background())
		if c.oneIn(8) {
			time.AfterFunc(c.upTo(100*time.Millisecond), cancel)
		}
		v := c.model.view(name)
		_ = c.try(op.name+" "+name, v, func() error { return op.do(c, ctx, c.sessions[name], v) })
		cancel()
	}
}

// try does one operation on a session, and fails the test if it hangs, or if nothing in the episode explains its error.
func (c client) try(what string, v view, do func() error) error {
	w := c.world
	w.logf("%s begins", what)
	watchdog := time.AfterFunc(30*time.Minute, func() { c.hung(what) })
	defer watchdog.Stop()
	err := do()
	w.logf("%s gives %v", what, err)
	if v.live != nil && !c.model.ifCurrent(v, nil) {
		return err
	}
	is := func(kinds ...error) bool {
		return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
	}
	switch {
	case err == nil || is(context.Canceled, host.ErrInterrupted, errNotAsleep): // clients cause these to each other
	case is(host.ErrDamaged, host.ErrLocked, fs.ErrInvalid), v.live != nil && is(fs.ErrNotExist), !c.hasFaults:
		w.fail("%s failed: %v", what, err)
	case w.fleet != nil && is(host.ErrClosed, host.ErrDraining):
		w.fail("%s failed, though another node could have served it: %v", what, err)
	}
	return err
}

// runCommand runs a call, and returns the name under which the world counts its starts.
func (c client) runCommand(ctx context.Context, s *host.Session, id string, args ...string) (attempt string, _ error) {
	cmd := s.Command(ctx, args[0], args[1:]...)
	attempt = c.model.unique("attempt=")
	cmd.ID, cmd.Env = id, []string{attempt}
	c.model.atMostOnce(attempt) // however often the library retries, and in whichever session
	return attempt, cmd.Run()
}

// callWithID repeats a call that fails, as an agent would.
func (c client) callWithID(ctx context.Context, s *host.Session, v view) (err error) {
	id, duration := c.model.unique("id"), c.upTo(time.Second).String()
	var attempts []string
	for range 3 {
		var attempt string
		attempt, err = c.runCommand(ctx, s, id, "work", id, duration)
		attempts = append(attempts, attempt)
		if !c.model.ifCurrent(v, nil) {
			return err
		}
		c.model.atMostOnce(attempts...)
		if err == nil {
			c.model.ifCurrent(v, func(in *incarnation) { in.written = append(in.written, id) })
			return nil
		}
		ctx = context.Background()
	}
	return err
}

func (c client) callWithoutID(ctx context.Context, s *host.Session, _ view) error {
	_, err := c.runCommand(ctx, s, "", "work", "scratch", c.upTo(time.Second).String())
	return err
}

// replay repeats a call that has succeeded, in this session or in one that it was copied from.
func (c client) replay(ctx context.Context, s *host.Session, v view) error {
	if len(v.written) == 0 {
		return nil
	}
	id := v.written[c.random.IntN(len(v.written))]
	attempt, err := c.runCommand(ctx, s, id, "work", id, "0s")
	_, endedBadly := errors.AsType[*host.ExitError](err)
	if c.model.ifCurrent(v, nil) && (endedBadly || c.world.timesRun(attempt) > 0) {
		c.world.fail("%s has lost the result of %s: its replay ran %d times, and gave %v", v.name, id, c.world.timesRun(attempt), err)
	}
	return err
}

func (c client) checkFiles(ctx context.Context, s *host.Session, v view) error {
	output, err := s.Command(ctx, "ls", "undone").Output()
	if err != nil || !c.model.ifCurrent(v, func(now *incarnation) { v.mayHaveUndone = now.mayHaveUndone }) {
		return err
	}
	files := strings.Fields(string(output))
	for _, file := range v.written {
		if exists, undone := slices.Contains(files, file), slices.Contains(files, undoneMark+file); exists == undone || undone && !v.mayHaveUndone {
			c.world.fail("in %s, the write of %s was acknowledged; the file exists: %t; its call is undone: %t", v.name, file, exists, undone)
		}
	}
	return nil
}

// update changes the settings at random, and counts itself in a label that is named after the session's ID.
func (c client) update(ctx context.Context, s *host.Session, v view) error {
	settings := c.randomSpec()
	if !c.model.ifCurrent(v, func(in *incarnation) { in.updatesStarted++ }) {
		return nil
	}
	err := s.Update(ctx, func(spec *host.Spec) {
		spec.Labels[v.id] += "I"
		spec.Memory, spec.OnIdle, spec.IdleTimeout = settings.Memory, settings.OnIdle, settings.IdleTimeout
		spec.CallTimeout, spec.MaxAwake, spec.Checkpoints = settings.CallTimeout, settings.MaxAwake, settings.Checkpoints
	})
	if err == nil {
		c.model.ifCurrent(v, func(in *incarnation) { in.updatesAcked++ })
	}
	return err
}

// move takes the session to one of two images, with all its files. The snapshots stay until the episode ends.
func (c client) move(ctx context.Context, s *host.Session, _ view) error {
	return errorOf(s.MoveToImage(ctx, []string{"base", otherImage}[c.random.IntN(2)], allFiles))
}

// restore makes a snapshot, lets the other clients work, and goes back to that snapshot. It stays until the episode ends.
func (c client) restore(ctx context.Context, s *host.Session, v view) error {
	snapshot := c.model.unique(v.name + "-before-")
	if err := s.Snapshot(ctx, snapshot, host.SnapshotOptions{WithMemory: c.oneIn(4), WithCheckpoints: c.oneIn(2)}); err != nil {
		return err
	}
	time.Sleep(c.upTo(2 * time.Second))
	if c.oneIn(8) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(c.upTo(200*time.Millisecond), cancel).Stop()
	}
	defer c.model.beginRollback(v.name)()
	return s.Restore(ctx, snapshot)
}

// undo goes back to before the last call that succeeded, if the session still has that checkpoint.
func (c client) undo(ctx context.Context, s *host.Session, v view) error {
	if len(v.written) == 0 {
		return nil
	}
	defer c.model.beginRollback(v.name)()
	_, err := s.Undo(ctx, v.written[len(v.written)-1], host.UndoOptions{})
	if err != nil && strings.Contains(err.Error(), noCheckpoint) {
		return nil
	}
	return err
}

func (c client) checkInfo(ctx context.Context, s *host.Session, v view) error {
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	c.model.ifCurrent(v, func(now *incarnation) {
		if updates := len(info.Spec.Labels[v.id]); info.ID != v.id || updates < v.updatesAcked || updates > now.updatesStarted {
			c.world.fail("%s has the ID %s and %d updates; want %s, and %d to %d", v.name, info.ID, updates, v.id, v.updatesAcked, now.updatesStarted)
		}
	})
	return nil
}

func (c client) randomSpec() host.Spec {
	spec := host.Spec{Memory: smallVM, Disk: 512 << 20, IdleTimeout: time.Millisecond + c.upTo(3*time.Second)}
	if c.oneIn(2) {
		spec.OnIdle = host.Paused
	}
	if c.oneIn(4) {
		spec.Memory *= 2
	}
	if c.oneIn(4) {
		spec.CallTimeout = time.Hour
	}
	if c.oneIn(2) {
		spec.Checkpoints = 1 + c.random.IntN(5)
	}
	if c.oneIn(8) {
		spec.MaxAwake = 2*time.Second + c.upTo(5*time.Second)
	}
	return spec
}
