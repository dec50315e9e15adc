//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/waxvm/waxvm/host"
)

// own removes one session from time to time, and makes another of the same name, while other clients go on using that name.
func (c client) own(name string) {
	for {
		time.Sleep(c.upTo(episodeLength / 2))
		if time.Now().After(c.ends) {
			return
		}
		c.model.end(name)
		c.remove(name)
		for !c.create(name) {
			c.remove(name) // a request that failed may still have made the session
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// persist repeats an operation until it succeeds. Faults always end, so it must succeed in the end.
func (c client) persist(what string, do func() error) {
	for began := time.Now(); c.try(what, view{}, do) != nil; time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > time.Hour {
			c.hung(what)
		}
	}
}

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (c client) remove(name string) {
	c.persist("remove "+name, func() error { return ignoreNotExist(c.world.client.Remove(context.Background(), name)) })
}

var errNotAsleep = errors.New("another client has woken the session")

// create makes a session that is new, or a copy of another. It reports whether the session was made.
func (c client) create(name string) bool {
	ctx, h := context.Background(), c.world.client
	from := c.model.view(c.anyName())
	source, options := c.sessions[from.name], host.SnapshotOptions{WithMemory: c.oneIn(2), WithCheckpoints: c.oneIn(3)}
	var err error
	switch way := c.random.IntN(4); {
	case way == 0 || from.name == name || from.ended:
		from = view{}
		err = c.try("create "+name, from, func() error {
			_, err := h.Create(ctx, name, c.randomSpec())
			return err
		})
	case way == 1:
		err = c.fork(source, from, options, name)
	case way == 2:
		err = c.copyThroughSnapshot(source, from, options, name)
	default:
		err = c.copyThroughExport(source, from, options.WithCheckpoints, name)
	}
	if err != nil {
		return false
	}
	if from.live != nil && !c.model.ifCurrent(from, func(now *incarnation) { from.mayHaveUndone = now.mayHaveUndone }) {
		from.written = nil // it may be a copy of a later session
	}
	c.noteCreated(name, from.incarnation)
	return true
}

// noteCreated adds a session to the model. Its ID must be new.
func (c client) noteCreated(name string, from incarnation) {
	var info host.Info
	c.persist("describe the new "+name, func() error {
		s, err := c.world.client.Session(context.Background(), name)
		if errors.Is(err, fs.ErrNotExist) {
			c.world.fail("%s was created, and does not exist", name)
			return nil
		} else if err == nil {
			info, err = s.Info(context.Background())
		}
		return err
	})
	if _, seen := c.ids.LoadOrStore(info.ID, true); seen {
		c.world.fail("the ID %q of %s is not new", info.ID, name)
	}
	c.model.begin(name, info.ID, from)
}

// fork makes two copies, and removes the second.
func (c client) fork(source *host.Session, from view, options host.SnapshotOptions, name string) error {
	second := c.model.unique("second")
	err := c.try(fmt.Sprintf("fork %s to %s and %s, %+v", from.name, name, second, options), from, func() error {
		_, err := source.Fork(context.Background(), options, name, second)
		return err
	})
	if err == nil {
		c.checkLeftOut("sessions/"+second, options.WithCheckpoints)
		c.noteCreated(second, incarnation{})
	}
	c.remove(second)
	return err
}

func (c client) copyThroughSnapshot(source *host.Session, from view, options host.SnapshotOptions, name string) error {
	ctx, h, snapshot := context.Background(), c.world.client, c.model.unique("snapshot")
	defer c.persist("remove "+snapshot, func() error { return ignoreNotExist(h.RemoveSnapshot(ctx, snapshot)) })
	return c.try(fmt.Sprintf("copy %s to %s through %s, %+v", from.name, name, snapshot, options), from, func() error {
		if err := source.Snapshot(ctx, snapshot, options); err != nil {
			return err
		}
		c.checkLeftOut("snapshots/"+snapshot, options.WithCheckpoints)
		_, err := h.Create(ctx, name, host.Spec{From: snapshot})
		return err
	})
}

func (c client) copyThroughExport(source *host.Session, from view, withCheckpoints bool, name string) error {
	ctx := context.Background()
	return c.try(fmt.Sprintf("copy %s to %s through an export", from.name, name), from, func() error {
		if err := source.Sleep(ctx); err != nil {
			return err
		}
		var export bytes.Buffer
		err := source.Export(ctx, &export, host.ExportOptions{WithoutImages: true, WithCheckpoints: withCheckpoints})
		if errors.Is(err, host.ErrLocked) {
			return errNotAsleep
		} else if err != nil {
			return err
		}
		if !withCheckpoints && bytes.Contains(export.Bytes(), []byte(`"Checkpoints":[`)) {
			c.world.fail("the export of %s has checkpoints", from.name)
		}
		_, err = c.world.client.Import(ctx, name, bytes.NewReader(export.Bytes()))
		return err
	})
}

// checkLeftOut checks that a copy that nothing has used has no checkpoints, unless they were asked for.
func (c client) checkLeftOut(dir string, withCheckpoints bool) {
	if !withCheckpoints && c.world.hasCheckpoints(dir) {
		c.world.fail("%s has checkpoints", dir)
	}
}
