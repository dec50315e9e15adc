package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// A build is one checkout's assets, and test/bench/internal/probe compiled with that checkout's library.
type build struct {
	assets   string
	probe    string
	stateDir string
}

// makeBuild brings a checkout's assets up to date, and compiles the probe into the new directory dir.
func makeBuild(ctx context.Context, checkout, dir string) (build, error) {
	checkout, err := filepath.Abs(checkout)
	if err != nil {
		return build{}, err
	}
	source, err := filepath.Abs("test/bench/internal/probe/main.go")
	if err != nil {
		return build{}, err
	}
	log.Print("building ", checkout)
	b := build{assets: filepath.Join(checkout, "bin/assets"), probe: filepath.Join(dir, "probe"), stateDir: filepath.Join(dir, "state")}
	// The go command resolves a source file's imports in the module of its working directory, wherever the file is.
	const script = `make assets; CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags grpcnotrace -o "$1" "$2"`
	if err := shellIn(ctx, checkout, script, b.probe, source); err != nil {
		return build{}, fmt.Errorf("build %s: %w", checkout, err)
	}
	return b, os.MkdirAll(b.stateDir, 0o700)
}

// A probe is a running probe program whose session is awake.
type probe struct {
	vmm, accel string
	client     *child
	daemon     *child // nil if the client has opened the host itself
}

func (b build) startProbe(ctx context.Context, via transport) (_ *probe, err error) {
	p := new(probe)
	args := []string{"open", b.stateDir, b.assets}
	if via == viaDaemon {
		var socket string
		if p.daemon, socket, err = startChild(ctx, b.probe, "serve", b.stateDir, b.assets); err != nil {
			return nil, err
		}
		args = []string{"connect", socket}
	}
	var machine string
	if p.client, machine, err = startChild(ctx, b.probe, args...); err != nil {
		return nil, errors.Join(err, p.stop())
	}
	p.vmm, p.accel, _ = strings.Cut(machine, " ")
	return p, nil
}

// time has the probe do an operation once, and returns the time that the probe measured.
func (p *probe) time(op operation) (time.Duration, error) {
	if _, err := fmt.Fprintln(p.client.stdin, op.name); err != nil {
		return 0, err
	}
	took, err := p.client.readLine()
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(took)
}

func (p *probe) stop() error {
	var errs []error
	for _, c := range []*child{p.client, p.daemon} {
		if c != nil {
			errs = append(errs, c.stop())
		}
	}
	return errors.Join(errs...)
}

// A child is a process that prints lines, and exits when its stdin ends.
type child struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

// startChild starts a program, and waits for its first line.
func startChild(ctx context.Context, program string, args ...string) (_ *child, firstLine string, err error) {
	c := &child{cmd: exec.CommandContext(ctx, program, args...)}
	c.cmd.Stderr = os.Stderr
	if c.stdin, err = c.cmd.StdinPipe(); err != nil {
		return nil, "", err
	}
	stdout, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, "", err
	}
	c.stdout = bufio.NewReader(stdout)
	if err := c.cmd.Start(); err != nil {
		return nil, "", err
	}
	if firstLine, err = c.readLine(); err != nil {
		return nil, "", errors.Join(err, c.stop())
	}
	return c, firstLine, nil
}

func (c *child) readLine() (string, error) {
	line, err := c.stdout.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("no answer from %s: %w", c.cmd.Path, err)
	}
	return strings.TrimSuffix(line, "\n"), nil
}

func (c *child) stop() error {
	c.stdin.Close()
	return c.cmd.Wait()
}
