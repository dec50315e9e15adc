//go:build linux

package calls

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

// shellPrograms are not looked up in PATH, which a script could leave broken for every later one.
var shellPrograms = []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh"}

// The sizes, in bytes, of the variables that a shell keeps.
const (
	maxShellVariable  = 128<<10 - 1 // as in Linux
	maxShellVariables = 256 << 10   // all together
)

// A shell is one call's use of a named shell. No process lasts between its calls, only a directory
// and the variables that differ from the defaults: NAME=value, or a bare NAME for one that is unset.
// Calls in one shell may overlap, so each saves only what it has changed.
type shell struct {
	name    string
	records *records.Store
	dir     string   // the shell's, when the call started
	callDir bool     // whether the call has named a directory, to which the shell then moves
	callEnv []string // the call's own variables
	file    string   // where the script's shell leaves its report, within the shared directory
}

// openShell turns exec, whose one argument is a script, into a run of the named shell.
func openShell(store *records.Store, name string, exec *wire.Exec) (*shell, error) {
	state, err := store.Shell(name)
	if err != nil {
		return nil, err
	}
	sh := &shell{
		name: name, records: store, dir: string(state.GetDir()),
		callDir: len(exec.Dirs) > 0, callEnv: exec.Env, file: "/shell-" + rand.Text(),
	}
	if err := errors.Join(os.WriteFile(wire.StagedShared+sh.file, nil, 0), os.Chmod(wire.StagedShared+sh.file, 0o622)); err != nil {
		return nil, err
	}
	env := texts(state.GetEnv())
	if sh.dir != "" && (!sh.callDir || !path.IsAbs(exec.Dirs[0])) {
		exec.Dirs = append([]string{sh.dir}, exec.Dirs...)
		env = append(env, "PWD="+sh.dir) // keeps the links in its path
	}
	wrapper := shellWrapper(wire.Shared+"/"+wire.RoleSaveShell, wire.Shared+sh.file, len(sh.callEnv) > 0)
	exec.Programs, exec.Env = shellPrograms, slices.Concat(env, sh.callEnv)
	exec.Args = []string{"bash", "-c", wrapper, "shell", exec.Args[0]}
	return sh, nil
}

// failed takes the error of a call that could not start, and returns the one to report.
// If the shell's own directory is the cause, it is forgotten, or every later call would fail too.
func (sh *shell) failed(err error) error {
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

// save keeps what the script has changed, given the environment that it started with.
// It returns a warning if anything could not be kept.
func (sh *shell) save(startEnv []string) (warning string) {
	defer os.Remove(wire.StagedShared + sh.file)
	if err := sh.saveReport(startEnv); err != nil {
		return strings.ToValidUTF8(fmt.Sprintf("the shell %q %v", sh.name, err), "\uFFFD")
	}
	return ""
}

func (sh *shell) saveReport(startEnv []string) error {
	file, err := os.Open(wire.StagedShared + sh.file)
	if err != nil {
		return fmt.Errorf("is as it was before this call: %w", err)
	}
	defer file.Close()
	report, ok := readShellReport(file)
	if !ok {
		return errors.New("is as it was before this call: the script was killed, ended in exec, or failed with an EXIT trap of its own")
	}
	moved := (sh.callDir || report.dir != report.startDir) && path.IsAbs(report.dir) && !strings.Contains(report.dir, "\x00")
	if moved && len(report.dir) > protocol.MaxPath {
		return fmt.Errorf("is as it was before this call: the path of its directory is over %d bytes", protocol.MaxPath)
	}
	changes, left := report.changes(startEnv, sh.callEnv), report.tooLong
	if moved || len(changes) > 0 {
		err = sh.records.UpdateShell(sh.name, func(state *pb.Command) {
			if moved {
				state.Dir = []byte(report.dir)
			}
			left = append(left, applyChanges(state, changes)...)
		})
	}
	switch {
	case err != nil:
		return fmt.Errorf("is as it was before this call: %w", err)
	case !report.hasEnv:
		return errors.New("has kept this call's directory but none of its variables, which were too large to pass on")
	case len(left) > 0:
		return fmt.Errorf("has not kept this call's change to %.200s: a variable must be under 128 KiB, and all of them under 256 KiB; use a file",
			strings.Join(left, ", "))
	}
	return nil
}

// changes returns the entries that the script has set, and the bare names of those that it has unset.
// The call's own variables count only if the script has exported them.
func (r shellReport) changes(startEnv, callEnv []string) (changes []string) {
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
			if r.notedExports {
				changed = slices.Contains(r.exported, name)
			}
			changed = changed && entry != name
		}
		if changed && !isShellsOwn(name) && !slices.Contains(r.tooLong, name) {
			changes = append(changes, entry)
		}
	}
	return changes
}

// isShellsOwn reports whether each shell sets a variable for itself.
func isShellsOwn(name string) bool {
	return name == "SHLVL" || name == "_" || name == "PWD" || name == "" || strings.HasPrefix(name, wrapperPrefix)
}

// applyChanges changes a shell's variables as far as the limits allow, and returns the names of those that it has left as they were.
func applyChanges(state *pb.Command, changes []string) (left []string) {
	env, size := byName(texts(state.GetEnv())), 0
	delete(env, "PWD") // earlier releases stored it
	for _, entry := range env {
		size += len(entry)
	}
	growth := func(entry string) int { return len(entry) - len(env[nameOf(entry)]) }
	slices.SortFunc(changes, func(a, b string) int { return cmp.Or(growth(a)-growth(b), strings.Compare(a, b)) })
	for _, entry := range changes {
		if size+growth(entry) > maxShellVariables || len(entry) > maxShellVariable || strings.Contains(entry, "\x00") {
			left = append(left, nameOf(entry))
			continue
		}
		size += growth(entry)
		env[nameOf(entry)] = entry
	}
	state.Env = nil
	for _, entry := range slices.Sorted(maps.Values(env)) {
		state.Env = append(state.Env, []byte(entry))
	}
	return left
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
