package e2b

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// The size of a template that names none.
const (
	defaultCPUs     = 2
	defaultMemoryMB = 1024
)

const (
	// startService is the name of the service that runs a template's start command.
	startService = "start"
	// defaultReady is the ready command of a template that has only a start command.
	defaultReady = "sleep 20"

	readyTimeout  = 10 * time.Minute
	readyInterval = time.Second
)

//go:embed ready.sh
var readyScript string

// finalize boots the template's image, and stores the build's snapshot once its start command is ready.
func (j *job) finalize(ctx context.Context, hasDir bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session, err := j.host.CreateThrowaway(ctx, j.spec())
	if err != nil {
		return err
	}
	defer func() { _ = j.host.Remove(context.WithoutCancel(ctx), session.Name()) }() // or else the host does, in some minutes
	user, err := session.LookupUser(ctx)
	if err == nil && !hasDir { // the base image's own directory doesn't count
		err = session.Update(ctx, func(spec *host.Spec) { spec.Dir = path.Join("/", user.Home) })
	}
	if err == nil {
		err = j.startAndAwaitReady(ctx, session)
	}
	if err != nil {
		return err
	}

	j.log.printf("Taking the snapshot")
	ctx = context.WithoutCancel(ctx) // so that no snapshot is left without a tag
	if err := session.Snapshot(ctx, buildPrefix+j.id, host.SnapshotOptions{WithMemory: true}); err != nil {
		return err
	}
	if err := j.assign(ctx, tag{Template: j.build.template, Build: j.id, commands: j.commands}, j.options.Tags); err != nil {
		return errors.Join(err, j.host.RemoveSnapshot(ctx, buildPrefix+j.id))
	}
	return nil
}

func (j *job) spec() host.Spec {
	const defaultDisk = 10 << 30
	free := int64(j.options.MinFreeDiskMB) << 20
	return host.Spec{
		Image: imageOf(j.build.template), Allow: j.limits.Allow,
		CPUs: int(cmp.Or(j.options.CPUCount, defaultCPUs)), Memory: int64(cmp.Or(j.options.MemoryMB, defaultMemoryMB)) << 20,
		Disk: max(defaultDisk, free+free/8), // the file system takes some of it
	}
}

// startAndAwaitReady fails as soon as the start command does. That command may also end, and leave processes running.
func (j *job) startAndAwaitReady(ctx context.Context, session *host.Session) error {
	if j.commands == (commands{}) {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if j.StartCmd != "" {
		j.log.printf("Running the start command: %s", j.StartCmd)
		cmd := session.Command(ctx, "/bin/bash", "-l", "-c", j.StartCmd)
		cmd.Service = startService
		explain := captureOutput(cmd, func(line string) { j.log.printf("%s", line) })
		if err := cmd.Start(); err != nil {
			return fmt.Errorf("the start command failed: %w", err)
		}
		detached := make(chan struct{})
		go func() {
			defer close(detached)
			if err := explain(cmd.Wait()); err != nil {
				cancel(fmt.Errorf("the start command failed: %w", err))
			}
		}()
		defer func() {
			cancel(nil) // a service keeps running
			<-detached
		}()
	}
	err := j.awaitReady(ctx, session)
	return cmp.Or(context.Cause(ctx), err)
}

// awaitReady repeats the ready command until it succeeds.
func (j *job) awaitReady(ctx context.Context, session *host.Session) error {
	command := cmp.Or(j.ReadyCmd, defaultReady)
	j.log.printf("Waiting for the ready command: %s", command)
	for deadline := time.Now().Add(readyTimeout); ; {
		cmd := session.Command(ctx, "/bin/bash", "-l", "-c", readyScript, "bash", command)
		cmd.Timeout = max(time.Until(deadline), readyInterval)
		explain := captureOutput(cmd, func(string) {})
		err := explain(cmd.Run())
		if _, hasFailed := errors.AsType[*host.ExitError](err); !hasFailed {
			return err
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the ready command has not succeeded in %v: %w", readyTimeout, err)
		}
		if !cond.Sleep(ctx, readyInterval) {
			return ctx.Err()
		}
	}
}

// captureOutput gives each line of a command's output to a function. The result adds the last line to the command's error.
func captureOutput(cmd *host.Cmd, print func(line string)) (explain func(error) error) {
	var last string
	output := &printable.LineWriter{Limit: maxLogLine, Print: func(line string) {
		last = line
		print(line)
	}}
	cmd.Stdout, cmd.Stderr = output, output
	return func(err error) error {
		output.Flush()
		if err == nil || last == "" {
			return err
		}
		return fmt.Errorf("%w: %s", err, printable.Line(last))
	}
}
