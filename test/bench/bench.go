package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

// A bench is what every benchmark works with: a throwaway host, and the report so far.
type bench struct {
	report
	rounds  int
	scratch string // a directory that goes when the run ends
	assets  string
	host    *host.Host
}

func newBench(ctx context.Context, rounds int) (b *bench, err error) {
	b = &bench{rounds: rounds}
	if b.assets, err = filepath.Abs("bin/assets"); err != nil {
		return nil, err
	}
	if b.scratch, err = os.MkdirTemp("", "waxvm-bench-"); err != nil {
		return nil, err
	}
	if b.host, err = host.Open(host.Config{Dir: b.stateDir(), Assets: b.assets, Throwaway: true, Egress: fixture.Gateway()}); err != nil {
		return nil, errors.Join(err, os.RemoveAll(b.scratch))
	}
	if err := b.withSession(ctx, func(s *host.Session) error { return b.noteVM(ctx, s) }); err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

func (b *bench) stateDir() string { return filepath.Join(b.scratch, "state") }

func (b *bench) close() error { return errors.Join(b.host.Close(), os.RemoveAll(b.scratch)) }

// noteVM learns which VMM and accelerator the host has chosen.
func (b *bench) noteVM(ctx context.Context, s *host.Session) error {
	if err := s.Wake(ctx); err != nil {
		return err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	cpus, err := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(cpus), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	b.Machine = fmt.Sprintf("Measured on %d cores of %s, in %s", runtime.NumCPU(), model, info.VM.VMM)
	b.Emulated = info.VM.Accel != "kvm"
	return err
}

// withSession lends use a new session of the default size, which has yet to boot.
func (b *bench) withSession(ctx context.Context, use func(*host.Session) error) error {
	s, err := b.host.Create(ctx, strings.ToLower(rand.Text()), host.Spec{IdleTimeout: -1})
	if err != nil {
		return err
	}
	return errors.Join(use(s), b.host.Remove(ctx, s.Name()))
}
