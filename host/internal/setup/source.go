//go:build linux

package setup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host/internal/assets"
)

// A Source is a copy of waxvm's module. Its fields are those that `go list -m -json` prints.
type Source struct {
	Dir     string
	Version string // empty for a checkout
	Replace *Source
	Error   string
}

// FindSource returns the source to build the assets from. If the go command fetched this program, that is the same version.
// Otherwise it is the module in the working directory, or the waxvm that this module requires.
func FindSource(ctx context.Context) (Source, error) {
	for _, tool := range []string{"go", "make", "bash"} {
		if _, err := exec.LookPath(tool); err != nil {
			return Source{}, fmt.Errorf("building the assets takes %s, which is not on PATH; install it, or name a tarball", tool)
		}
	}
	if version := assets.Published(); version != "" {
		return queryGo(ctx, "/", "mod", "download", "-json", assets.Module+"@"+version)
	}
	s, err := queryGo(ctx, ".", "list", "-mod=readonly", "-m", "-json", assets.Module)
	switch {
	case err != nil:
		return s, fmt.Errorf("waxvm's source is not at hand (%w); name a tarball, or run this in a checkout or in a module that requires waxvm", err)
	case s.Dir == "":
		return queryGo(ctx, ".", "mod", "download", "-json", assets.Module)
	case s.Replace != nil:
		return *s.Replace, nil
	}
	return s, nil
}

// queryGo runs a go command in dir, and parses the module that it prints.
func queryGo(ctx context.Context, dir string, args ...string) (s Source, err error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	answer, err := cmd.Output()
	if err = cmp.Or(err, json.Unmarshal(answer, &s)); err != nil {
		return s, errors.New(cmp.Or(s.Error, strings.TrimSpace(stderr.String()), err.Error()))
	}
	return s, nil
}

// Install replaces the assets in dst with those that `make assets` builds from the source. The build's output goes to log.
// The kernel and the base image are cached beside dst. After an error, the old assets are unchanged.
func (s Source) Install(ctx context.Context, dst assets.Dir, log io.Writer) error {
	return replace(dst, func(draft assets.Dir) error {
		tree := filepath.Join(filepath.Dir(string(draft)), "source")
		if err := s.copyTo(tree); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, "make", "assets")
		cmd.Dir, cmd.Stdout, cmd.Stderr = tree, log, log
		cmd.Env = append(buildEnvironment(), "WAXVM_CACHE="+filepath.Dir(string(dst)), "VERSION="+cmp.Or(s.Version, assets.Unknown))
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
		cmd.WaitDelay = 10 * time.Second
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("make assets: %w", err)
		}
		for _, name := range assetNames {
			if err := os.Rename(filepath.Join(tree, "bin/assets", name), draft.Path(name)); err != nil {
				return err
			}
		}
		return nil
	})
}

// copyTo copies the source to a tree that make can work in. The module cache is read-only, and its scripts aren't executable.
func (s Source) copyTo(tree string) error {
	files := os.DirFS(s.Dir)
	return fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("copy %s: %w", s.Dir, err)
		case entry.IsDir() && (path == "bin" || path == ".git"): // a checkout has these
			return fs.SkipDir
		case entry.IsDir():
			return os.Mkdir(filepath.Join(tree, path), 0o755)
		case !entry.Type().IsRegular():
			return nil
		}
		content, err := fs.ReadFile(files, path)
		if err != nil {
			return fmt.Errorf("copy %s: %w", s.Dir, err)
		}
		mode := os.FileMode(0o644)
		if bytes.HasPrefix(content, []byte("#!")) {
			mode = 0o755
		}
		return os.WriteFile(filepath.Join(tree, path), content, mode)
	})
}

// buildEnvironment returns this process's environment, with the user's own Go and make settings overridden.
// It makes waxvm's paths absolute, because the build runs in another directory.
func buildEnvironment() []string {
	env := append(os.Environ(), "GOOS=linux", "GOARCH="+runtime.GOARCH, "GOWORK=off", "GOFLAGS=-mod=readonly", "MAKEFLAGS=", "MAKELEVEL=")
	env = append(env, "WAXVM_SUDO="+os.Getenv("WAXVM_SUDO")) // make would default to a sudo that asks for a password
	for _, name := range []string{"WAXVM_KERNEL_SOURCE", "WAXVM_KERNEL_WORK", "WAXVM_DEBIAN_SOURCES"} {
		if path, err := filepath.Abs(os.Getenv(name)); os.Getenv(name) != "" && err == nil {
			env = append(env, name+"="+path)
		}
	}
	return env
}
