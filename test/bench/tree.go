package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host"
)

const treeDirs, treeFilesInDir = 1000, 20

// treeCopy compares Upload and Download of many small files with tar through a call, in the same session.
func treeCopy(ctx context.Context, b *bench) error {
	here, err := os.MkdirTemp("", "waxvm-tree-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(here)
	if err := makeTree(filepath.Join(here, "source")); err != nil {
		return err
	}
	return b.withPair(ctx, func(s *host.Session, _ *baselineGuest) error {
		source, back := filepath.Join(here, "source"), filepath.Join(here, "back")
		const there = "/root/tree"
		ours := roundTrip{
			up:   func() error { return s.Upload(ctx, source+"/.", there, host.CopyOptions{}) },
			down: func() error { return s.Download(ctx, there+"/.", back, host.CopyOptions{}) },
		}
		tar := roundTrip{
			up: func() error {
				local, call := exec.CommandContext(ctx, "tar", "-cC", source, "."), s.Command(ctx, "tar", "-xC", there)
				return pipeline(local, &local.Stdout, call, &call.Stdin)
			},
			down: func() error {
				call, local := s.Command(ctx, "tar", "-cC", there, "."), exec.CommandContext(ctx, "tar", "-xC", back)
				return pipeline(call, &call.Stdout, local, &local.Stdin)
			},
		}
		sh := func(script string) error { _, err := s.Command(ctx, "/bin/sh", "-ec", script).Output(); return err }
		prepare := func() error {
			return errors.Join(sh("rm -rf "+there+"; mkdir "+there+"; sync"), os.RemoveAll(back), os.Mkdir(back, 0o755))
		}
		flush := func() error { return sh("sync") }
		check := func() error { return exec.CommandContext(ctx, "diff", "-rq", source, back).Run() }
		copies, tars, err := interleave((b.rounds+1)/2, ours.side(prepare, flush).then(check), tar.side(prepare, flush).then(check))
		if err != nil {
			return err
		}
		b.record("tree_ms", copies, "Upload and then Download of 20,000 small files")
		b.record("tree_tar_ms", tars, "the same by `tar` through a call, which doesn't wait for the disk")
		b.record("tree_vs_tar", copies.over(tars), "target: at most 1.3")
		b.record("tree_up_vs_tar", ours.ups.over(tar.ups)[1:], "the upload alone")
		b.record("tree_down_vs_tar", ours.downs.over(tar.downs)[1:], "the download alone")
		return nil
	})
}

// makeTree makes a tree that is three directories deep, with files of up to 4 KiB.
func makeTree(top string) error {
	for d := range treeDirs {
		dir := filepath.Join(top, fmt.Sprintf("package-%d/part-%d/dir-%d", d/100, d/10%10, d%10))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		for f := range treeFilesInDir {
			contents := bytes.Repeat([]byte("a line of text.\n"), 1+(d*treeFilesInDir+f)%256)
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("file-%d.txt", f)), contents, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// A roundTrip is a way to copy a tree to a guest and back. It keeps the milliseconds that each direction took.
type roundTrip struct {
	up, down   func() error
	ups, downs samples
}

// side returns a side that copies both ways. It calls prepare first, and flush between the two. Neither is timed.
func (r *roundTrip) side(prepare, flush func() error) side {
	return func() (time.Duration, error) {
		if err := prepare(); err != nil {
			return 0, err
		}
		up, err := timing(r.up).then(flush)()
		if err != nil {
			return 0, err
		}
		down, err := timed(r.down)
		r.ups, r.downs = append(r.ups, milliseconds(up)), append(r.downs, milliseconds(down))
		return up + down, err
	}
}

// pipeline runs two commands, with a pipe from the stdout of one to the stdin of the other.
func pipeline(from interface{ Run() error }, stdout *io.Writer, to interface{ Run() error }, stdin *io.Reader) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	*stdout, *stdin = w, r
	sent := make(chan error, 1)
	go func() { sent <- errors.Join(from.Run(), w.Close()) }()
	return errors.Join(to.Run(), r.Close(), <-sent)
}
