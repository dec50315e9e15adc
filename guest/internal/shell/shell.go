//go:build linux

// Package shell gives calls a named shell, whose directory and variables last from one call to the next.
//
// No process lasts between the calls. [Prepare] makes each call start a new bash or sh with the saved
// state, and wraps the call's script so that the shell writes a report as it exits. [Call.Save] then
// compares that report with the starting state, and stores the difference. Calls in one shell may overlap,
// so each call stores only what it has changed.
//
// The saved state is a directory, and the variables that differ from the defaults. A variable is stored as
// NAME=value, or as a bare NAME if it is unset.
package shell

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// programs are the shells to try, in order. PATH is not searched, because a script that broke PATH would
// then break every later call.
var programs = []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh"}

// These limit the variables that a shell keeps, in bytes.
const (
	maxVariable  = 128<<10 - 1 // as in Linux
	maxVariables = 256 << 10   // all together
)

// A Call is one call's use of a named shell. It must end with either Save or StartFailed.
type Call struct {
	name    string
	records *records.Store
	dir     string   // the shell's directory when the call started
	callDir bool     // the call names its own directory, which becomes the shell's
	callEnv []string // the call's own variables
	file    string   // the report's path, relative to the shared directory
}

// Prepare changes exec, whose only argument is a script, so that it runs the script in the named shell.
func Prepare(store *records.Store, name string, exec *wire.Exec) (*Call, error) {
	state, err := store.Shell(name)
	if err != nil {
		return nil, err
	}
	sh := &Call{
		name: name, records: store, dir: string(state.GetDir()),
		callDir: len(exec.Dirs) > 0, callEnv: exec.Env, file: "/shell-" + rand.Text(),
	}
	if err := errors.Join(os.WriteFile(wire.StagedShared+sh.file, nil, 0), os.Chmod(wire.StagedShared+sh.file, 0o622)); err != nil {
		return nil, err
	}
	env := toStrings(state.GetEnv())
	if sh.dir != "" && (!sh.callDir || !path.IsAbs(exec.Dirs[0])) {
		exec.Dirs = append([]string{sh.dir}, exec.Dirs...)
		env = append(env, "PWD="+sh.dir) // keeps the symbolic links in the path
	}
	wrapper := wrapperScript(wire.Shared+"/"+wire.RoleSaveShell, wire.Shared+sh.file, len(sh.callEnv) > 0)
	exec.Programs = programs
	exec.Env = slices.Concat(env, sh.callEnv)
	exec.Args = []string{"bash", "-c", wrapper, "shell", exec.Args[0]}
	return sh, nil
}

// StartFailed takes the error of a call that could not start, and returns the error to report. If the
// shell's directory is the cause, the shell forgets that directory, so that later calls can start.
func (sh *Call) StartFailed(err error) error {
	_ = os.Remove(wire.StagedShared + sh.file)
	failure, _ := errors.AsType[*wire.Failure](err)
	if failure == nil || failure.Step != wire.StepDirectory || failure.Path != sh.dir {
		return err
	}
	failure.Message += fmt.Sprintf("; the next call in shell %q starts in the default directory", sh.name)
	return cmp.Or(sh.records.UpdateShell(sh.name, func(state *pb.Command) {
		if string(state.GetDir()) == sh.dir {
			state.Dir = nil
		}
	}), err)
}

// Save stores what the script has changed. The startEnv is the environment that the script started with.
// Save returns a warning if any change could not be stored.
func (sh *Call) Save(startEnv []string) (warning string) {
	defer os.Remove(wire.StagedShared + sh.file)
	if err := sh.saveReport(startEnv); err != nil {
		return strings.ToValidUTF8(fmt.Sprintf("the shell %q %v", sh.name, err), "\uFFFD")
	}
	return ""
}

// saveReport returns an error that completes the sentence "the shell NAME ...".
func (sh *Call) saveReport(startEnv []string) error {
	file, err := os.Open(wire.StagedShared + sh.file)
	if err != nil {
		return fmt.Errorf("is as it was before this call: %w", err)
	}
	defer file.Close()
	report, ok := readReport(file)
	if !ok {
		return errors.New("is as it was before this call: the script was killed, ended in exec, or failed with an EXIT trap of its own")
	}
	moved := (sh.callDir || report.dir != report.startDir) && path.IsAbs(report.dir) && !strings.Contains(report.dir, "\x00")
	if moved && len(report.dir) > protocol.MaxPath {
		return fmt.Errorf("is as it was before this call: the path of its directory is over %d bytes", protocol.MaxPath)
	}
	changes := report.changes(startEnv, sh.callEnv)
	skipped := report.tooLong
	if moved || len(changes) > 0 {
		err = sh.records.UpdateShell(sh.name, func(state *pb.Command) {
			if moved {
				state.Dir = []byte(report.dir)
			}
			skipped = append(skipped, applyChanges(state, changes)...)
		})
	}
	switch {
	case err != nil:
		return fmt.Errorf("is as it was before this call: %w", err)
	case !report.hasEnv:
		return errors.New("has kept this call's directory but none of its variables, which were too large to pass on")
	case len(skipped) > 0:
		return fmt.Errorf("has not kept this call's change to %.200s: a variable must be under 128 KiB, and all of them under 256 KiB; use a file",
			strings.Join(skipped, ", "))
	}
	return nil
}

// changes returns the entries that the script has set, and the bare names of those that it has unset.
// The call's own variables count only if the script has exported them.
func (r report) changes(startEnv, callEnv []string) (changes []string) {
	if !r.hasEnv {
		return nil
	}
	started, ended, own := byName(startEnv), byName(r.env), byName(callEnv)
	for name := range started {
		if ended[name] == "" {
			ended[name] = name
		}
	}
	for name, entry := range ended {
		changed := entry != started[name]
		if own[name] != "" {
			if r.tracksExports {
				changed = slices.Contains(r.exported, name)
			}
			changed = changed && entry != name
		}
		if changed && !isInternal(name) && !slices.Contains(r.tooLong, name) {
			changes = append(changes, entry)
		}
	}
	return changes
}

// isInternal reports whether a variable belongs to the shell or the wrapper, and so must not be saved.
func isInternal(name string) bool {
	return name == "SHLVL" || name == "_" || name == "PWD" || name == "" || strings.HasPrefix(name, wrapperPrefix)
}

// applyChanges applies changes to a shell's variables. It returns the names of the variables that it
// skipped because of the limits.
func applyChanges(state *pb.Command, changes []string) (skipped []string) {
	env := byName(toStrings(state.GetEnv()))
	delete(env, "PWD") // earlier releases stored it
	size := 0
	for _, entry := range env {
		size += len(entry)
	}
	growth := func(entry string) int { return len(entry) - len(env[nameOf(entry)]) }
	// The smallest changes go first, so that as many as possible fit.
	slices.SortFunc(changes, func(a, b string) int { return cmp.Or(growth(a)-growth(b), strings.Compare(a, b)) })
	for _, entry := range changes {
		if size+growth(entry) > maxVariables || len(entry) > maxVariable || strings.Contains(entry, "\x00") {
			skipped = append(skipped, nameOf(entry))
			continue
		}
		size += growth(entry)
		env[nameOf(entry)] = entry
	}
	state.Env = nil
	for _, entry := range slices.Sorted(maps.Values(env)) {
		state.Env = append(state.Env, []byte(entry))
	}
	return skipped
}

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

func byName(env []string) map[string]string {
	entries := map[string]string{}
	for _, entry := range env {
		entries[nameOf(entry)] = entry
	}
	return entries
}

func toStrings(entries [][]byte) (env []string) {
	for _, entry := range entries {
		env = append(env, string(entry))
	}
	return env
}
