package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waxvm/waxvm/host"
)

const (
	filesInProjectDir = 100
	// makeProject fills /root/project with as many directories as its argument says. All have the same files, so git
	// stores only a few objects.
	makeProject = `mkdir /root/project; cd /root/project; seq -f d%.0f $1 | xargs mkdir
seq $1 | awk -v files=$2 '{ for (i = 1; i <= files; i++) { name = "d" $1 "/f" i; print i >name; close(name) } }'`
	// Git reads a file again if its time is not before the second in which the index was written, hence the sleep.
	makeRepository = `cd /root/project; git init -q; git config gc.auto 0; git config user.name bench; git config user.email bench@example.com
sleep 1; git add -A; git commit -qm all`
)

var checkpointed = host.Spec{Checkpoints: 100, IdleTimeout: -1}

// A project is a session with a tree of files.
type project struct {
	*host.Session
	spec    host.Spec
	files   int
	changes int
}

// checkpointCost compares a call that changes one file on disks with few and with many files, and with a commit by git.
func checkpointCost(ctx context.Context, b *bench) (err error) {
	large, small := &project{spec: checkpointed, files: 100_000}, &project{spec: checkpointed, files: 10_000}
	listed, committed := &project{spec: checkpointed, files: 30_000}, &project{spec: host.Spec{IdleTimeout: -1}, files: 30_000}
	projects := []*project{large, small, listed, committed}
	for i, p := range projects {
		if p.Session, err = b.host.Create(ctx, fmt.Sprint("tree", i), p.spec); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, b.host.Remove(ctx, p.Name())) }()
	}
	var filling errgroup.Group
	for _, p := range projects {
		filling.Go(func() error { return p.fill(ctx) })
	}
	if err := filling.Wait(); err != nil {
		return err
	}

	change := func(p *project) side {
		return timing(func() error { _, _, err := p.changeOne(ctx); return err })
	}
	times, err := alternate(b.rounds*3, spaced(change(large), change(small),
		timing(func() error { return listed.changeAndList(ctx) }), timing(func() error { return committed.changeAndCommit(ctx) }))...)
	if err != nil {
		return err
	}
	b.record("checkpoint_100k_files_ms", times[0], "a call with an ID that changes one of 100,000 files, with its checkpoint")
	b.record("checkpoint_10x_files", times[0].over(times[1]), "that, over the same with 10,000; target: at most 1.5")
	b.record("checkpoint_listed_ms", times[2], "the same with 30,000 files, and the list of its changes")
	b.record("checkpoint_git_ms", times[3], "the same change and `git add -A && git commit`, without checkpoints")
	b.record("checkpoint_vs_git", times[2].over(times[3]), "target: at most 0.1")
	return nil
}

// fill makes the tree. A session without checkpoints also commits it.
func (p *project) fill(ctx context.Context) error {
	script := makeProject
	if p.spec.Checkpoints == 0 {
		script += "\n" + makeRepository
	}
	cmd := p.Command(ctx, "/bin/sh", "-ec", script+"\nsync", "sh", fmt.Sprint(p.files/filesInProjectDir), fmt.Sprint(filesInProjectDir))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make %d files: %w: %s", p.files, err, output)
	}
	return nil
}

// nextFile returns a file far from the last one.
func (p *project) nextFile() string {
	p.changes++
	return fmt.Sprintf("root/project/d%d/f%d", 1+p.changes*37%(p.files/filesInProjectDir), 1+p.changes%filesInProjectDir)
}

func (p *project) changeOne(ctx context.Context) (id, file string, err error) {
	file = p.nextFile()
	id, err = changeFiles(ctx, p.Session, "echo more >>/"+file)
	return id, file, err
}

func (p *project) changeAndList(ctx context.Context) error {
	id, file, err := p.changeOne(ctx)
	if err != nil {
		return err
	}
	var paths []string
	for change, err := range p.Diff(ctx, host.DiffOptions{ID: id}) {
		if err != nil {
			return err
		}
		paths = append(paths, change.Path)
	}
	if !slices.Equal(paths, []string{file}) {
		return fmt.Errorf("a call changed %s, but its diff has %q", file, paths)
	}
	return nil
}

func (p *project) changeAndCommit(ctx context.Context) error {
	return p.Command(ctx, "/bin/sh", "-ec", "echo more >>/"+p.nextFile()+"; cd /root/project; git add -A && git commit -qm more").Run()
}

// changeFiles runs a script as a call with an ID, which must change files and keep its checkpoint.
func changeFiles(ctx context.Context, s *host.Session, script string) (id string, _ error) {
	cmd := s.Command(ctx, "/bin/sh", "-ec", script)
	cmd.ID = rand.Text()
	err := cmd.Run()
	if err == nil && (!cmd.Result.ChangedFiles || cmd.Result.CheckpointWarning != "") {
		err = fmt.Errorf("%q has no checkpoint: %+v", script, *cmd.Result)
	}
	return cmd.ID, err
}

// undo compares an undo, until the session runs a call again, with a cold start.
func undo(ctx context.Context, b *bench) (err error) {
	s, err := b.host.Create(ctx, "undoer", checkpointed)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.host.Remove(ctx, s.Name())) }()
	changeAndUndo := func() (time.Duration, error) {
		const file = "/root/mistake"
		id, err := changeFiles(ctx, s, "echo >"+file)
		if err != nil {
			return 0, err
		}
		time.Sleep(callGap)
		took, err := timed(func() error {
			if _, err := s.Undo(ctx, id, host.UndoOptions{}); err != nil {
				return err
			}
			return s.Command(ctx, "true").Run()
		})
		if _, found := s.Lstat(ctx, file); err == nil && !errors.Is(found, fs.ErrNotExist) {
			err = errors.Join(fmt.Errorf("an undo has not removed %s", file), found)
		}
		return took, err
	}
	undos, cold, err := interleave(b.rounds, changeAndUndo, b.coldStart(ctx))
	if err != nil {
		return err
	}
	b.record("undo_ms", undos, "an undo of a call that changed one file, to the result of `true`")
	b.record("undo_vs_cold", undos.over(cold), "target: at most 0.5")
	return nil
}
