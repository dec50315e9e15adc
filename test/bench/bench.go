package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/plain"
	"github.com/waxvm/waxvm/test/internal/replica"
)

// A bench is the state that all benchmarks share: a throwaway host, and the report so far.
type bench struct {
	report
	rounds  int
	scratch string // a temporary directory, removed when the run ends
	assets  string
	host    *host.Host // each of its starts is a true boot

	defaultVM replica.Template // the VM of a session of the default size
}

func newBench(ctx context.Context, rounds int) (b *bench, err error) {
	b = &bench{rounds: rounds}
	if b.assets, err = filepath.Abs("bin/assets"); err != nil {
		return nil, err
	}
	if b.scratch, err = os.MkdirTemp("", "waxvm-bench-"); err != nil {
		return nil, err
	}
	if b.host, err = b.openHost(host.Config{Blanks: "off"}); err != nil {
		return nil, errors.Join(err, os.RemoveAll(b.scratch))
	}
	if err := b.withSession(ctx, func(s *host.Session) error { return b.inspectVM(ctx, s) }); err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

// openHost opens a throwaway host that shares the benchmark's images.
func (b *bench) openHost(config host.Config) (*host.Host, error) {
	config.Dir, config.Assets, config.Throwaway, config.Egress = b.stateDir(), b.assets, true, fixture.Gateway()
	return host.Open(config)
}

func (b *bench) stateDir() string { return filepath.Join(b.scratch, "state") }

func (b *bench) close() error { return errors.Join(b.host.Close(), os.RemoveAll(b.scratch)) }

func (b *bench) asset(name string) string { return filepath.Join(b.assets, name) }

// sessionFile returns the path of a file or directory in the state of a throwaway host's session.
func (b *bench) sessionFile(s *host.Session, name string) (string, error) {
	paths, _ := filepath.Glob(filepath.Join(b.stateDir(), "throwaway/*/sessions", s.Name(), name))
	if len(paths) != 1 {
		return "", fmt.Errorf("found %d files named %s for the session %s", len(paths), name, s.Name())
	}
	return paths[0], nil
}

// inspectVM boots a session of the default size, and notes how the host runs its VM.
func (b *bench) inspectVM(ctx context.Context, s *host.Session) (err error) {
	if b.defaultVM, err = b.captureVM(ctx, s); err != nil {
		return err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return err
	}
	return b.setMachine(info.VM.VMM, info.VM.Accel)
}

// captureVM wakes a session, and returns the template with which a baseline gets the same VM.
func (b *bench) captureVM(ctx context.Context, s *host.Session) (replica.Template, error) {
	if err := s.Wake(ctx); err != nil {
		return nil, err
	}
	info, err := s.Info(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := b.sessionFile(s, "vm")
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp(b.scratch, "template-")
	if err != nil {
		return nil, err
	}
	return replica.Capture(ctx, replica.Source{VM: *info.VM, Dir: dir, Assets: b.assets, Scratch: scratch})
}

// withSession calls use with a new session of the default size, which has not booted. It then removes the session.
func (b *bench) withSession(ctx context.Context, use func(*host.Session) error) error {
	// The name is short, so that the paths of the VM's sockets fit in a socket address.
	s, err := b.host.Create(ctx, strings.ToLower(rand.Text()[:6]), host.Spec{IdleTimeout: -1})
	if err != nil {
		return err
	}
	return errors.Join(use(s), b.host.Remove(ctx, s.Name()))
}

// withPlain calls use with a plain guest that has just begun to boot, and then kills the guest.
// By default, the VM has a session's default size.
func (b *bench) withPlain(ctx context.Context, spec plain.Spec, use func(*plain.Guest) error) error {
	if spec.VM == nil {
		spec.VM = b.defaultVM
	}
	spec.Assets, spec.Scratch = b.assets, b.scratch
	return plain.With(ctx, spec, use)
}
