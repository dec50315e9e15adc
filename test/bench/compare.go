package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// An operation is something that the probe can time.
type operation struct {
	name     string
	perRound int // how many samples each round takes
	what     string
}

var operations = []operation{
	{"start", 1, "`Create` to the result of `true`"},
	{"call", callsPerRound, "`true`, in an idle session"},
	{"call_id", callsPerRound, "`true` with an ID"},
	{"stream", 1, "128 MiB of a call's stdout"},
}

// A transport is the way that a probe reaches its host.
type transport string

const (
	viaOpen   transport = "open"
	viaDaemon transport = "daemon"
)

func (t transport) figureName(op operation) string { return op.name + "_" + string(t) }

// compare times this checkout's build against another's, and prints the figures whose names match pattern.
func compare(ctx context.Context, other string, pattern *regexp.Regexp, rounds int) (err error) {
	chosen := map[transport][]operation{}
	for _, via := range []transport{viaOpen, viaDaemon} {
		for _, op := range operations {
			if pattern.MatchString(via.figureName(op)) {
				chosen[via] = append(chosen[via], op)
			}
		}
	}
	if len(chosen) == 0 {
		return fmt.Errorf("-run %q matches no comparison, such as call_open or start_daemon", pattern)
	}
	scratch, err := os.MkdirTemp("", "waxvm-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	c := comparison{rounds: rounds}
	if c.theirs, err = makeBuild(ctx, other, filepath.Join(scratch, "other")); err != nil {
		return err
	}
	if c.ours, err = makeBuild(ctx, ".", filepath.Join(scratch, "this")); err != nil {
		return err
	}
	for _, via := range []transport{viaOpen, viaDaemon} {
		if err := c.measure(ctx, via, chosen[via]); err != nil {
			return err
		}
	}
	fmt.Print(c.caption(), c.table())
	return nil
}

// A comparison is two builds, and the report on them so far.
type comparison struct {
	report
	rounds       int
	ours, theirs build
}

// measure starts a probe of each build, and has the two alternate at each operation.
func (c *comparison) measure(ctx context.Context, via transport, ops []operation) (err error) {
	if len(ops) == 0 {
		return nil
	}
	ours, err := c.ours.startProbe(ctx, via)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ours.stop()) }()
	theirs, err := c.theirs.startProbe(ctx, via)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, theirs.stop()) }()
	if ours.vmm != theirs.vmm || ours.accel != theirs.accel {
		return fmt.Errorf("this build uses %s with %s, and the other %s with %s; set WAXVM_VMM and WAXVM_ACCEL",
			ours.vmm, ours.accel, theirs.vmm, theirs.accel)
	}
	if err := c.setMachine(ours.vmm, ours.accel); err != nil {
		return err
	}
	for _, op := range ops {
		name := via.figureName(op)
		log.Print("comparing ", name)
		times, err := alternate(c.rounds*op.perRound, spaced(
			func() (time.Duration, error) { return ours.time(op) },
			func() (time.Duration, error) { return theirs.time(op) },
		)...)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		c.record(name+"_ms", times[0], op.what)
		c.record(name+"_other_ms", times[1], "the same, in the other build")
		c.record(name+"_vs_other", times[0].over(times[1]), "above 1, this build is slower")
	}
	return nil
}
