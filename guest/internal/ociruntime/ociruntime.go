//go:build linux

// Package ociruntime fits containers to a guest. Above all, it makes them trust the gateway's CA with no change to their images.
//
// Docker, BuildKit and Podman all start a container by writing its configuration and running runc or crun. They find
// waxvm-runc first. That adds one mount and some variables to the configuration, and then becomes the real runtime.
// The mount is under /dev, so nothing reaches the container's layers, or an image that is being built.
package ociruntime

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// runtimeDirs are where the real runtimes can be. Podman runs a runtime with no PATH.
var runtimeDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// Exec replaces this process with the runtime that args[0] names. It returns only if that fails.
func Exec(args []string) error {
	runtime, err := findRuntime(filepath.Base(args[0]))
	if err != nil {
		return err
	}
	if err := prepare(runtime, parse(args[1:]), wire.Shared+wire.AuthorityFile); err != nil {
		return fmt.Errorf("prepare the container: %w", err)
	}
	return syscall.Exec(runtime, append([]string{runtime}, args[1:]...), os.Environ())
}

// findRuntime returns the path of a real runtime. Podman picks crun if it finds this program under that name,
// so runc stands in for a crun that is not installed.
func findRuntime(name string) (string, error) {
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return "", err
	}
	for _, program := range []string{name, "runc"} {
		for _, dir := range runtimeDirs {
			path := filepath.Join(dir, program)
			if info, err := os.Stat(path); err == nil && !os.SameFile(info, self) {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s is not installed; install it with the container engine", name)
}

// A command is what matters here of a runtime's command line.
type command struct {
	verb    string   // create, run or exec; empty for any other
	global  []string // the options before the verb
	bundle  string   // the directory of a new container's configuration
	process string   // the file that describes what exec starts
	id      string
}

func parse(args []string) (c command) {
	at := slices.IndexFunc(args, func(arg string) bool { return arg == "create" || arg == "run" || arg == "exec" })
	if at < 0 {
		return c
	}
	option := func(names ...string) string {
		for i, arg := range args[at:] {
			switch name, value, hasValue := strings.Cut(arg, "="); {
			case !slices.Contains(names, name):
			case hasValue:
				return value
			case at+i+1 < len(args):
				return args[at+i+1]
			}
		}
		return ""
	}
	return command{
		verb: args[at], global: args[:at:at], id: args[len(args)-1],
		bundle: cmp.Or(option("--bundle", "-b"), "."), process: option("--process", "-p"),
	}
}

// prepare edits the configuration that a command is about to use.
func prepare(runtime string, c command, authorityFile string) error {
	switch {
	case c.verb == "create" || c.verb == "run":
		authority, err := os.ReadFile(authorityFile)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // without egress, there is no CA
			return err
		}
		return prepareContainer(c.bundle, string(authority))
	case c.verb == "exec" && c.process != "":
		// The runtime itself reports what is wrong with a container whose state it can't give.
		var state struct{ Bundle string }
		text, _ := exec.Command(runtime, append(c.global, "state", c.id)...).Output()
		if json.Unmarshal(text, &state) == nil {
			return trustInProcess(c.process, state.Bundle)
		}
	}
	return nil
}
