//go:build linux

// Package shell gives calls a named shell, whose directory, variables, functions, aliases and umask last from
// one call to the next.
//
// No process lasts between the calls. [Call.Start] starts a new bash or sh with the saved state, and wraps the
// call's script (wrapper.go) so that the shell writes a report as it exits (report.go, listing.go). [Call.Save] then compares
// that report with the starting state, and stores the difference (state.go). Calls in one shell may overlap, so
// each call stores only what it has changed.
//
// A call starts with four layers, each of which overrides those before it: the session's defaults, what the
// user's login profile sets (profile.go), the saved state, and the call's own variables.
package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// programs are the shells to try, in order. PATH is not searched, because a script that broke PATH would
// then break every later call.
var programs = []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh"}

// Shells are a session's named shells.
type Shells struct {
	records    *records.Store
	namespaces *tenantns.Namespaces

	mu       sync.Mutex
	profiles []*profile // the most recently used comes last
}

// New returns the shells that are saved in store, and that run in namespaces.
func New(store *records.Store, namespaces *tenantns.Namespaces) (*Shells, error) {
	return &Shells{records: store, namespaces: namespaces}, os.WriteFile(wire.StagedShared+libraryFile, library, 0o444)
}

// A Call is one call's use of a named shell. It must end with either Save or StartFailed.
type Call struct {
	shells  *Shells
	name    string
	saved   state  // the shell's state when the call started
	tokens  tokens // the session's tokens when the call started
	callDir bool   // the call names its own directory, which becomes the shell's
	callEnv []string
	report  *reportFile

	// These are set by Start.
	profile     *profile
	definitions entries // those that the script started with
	warnings    []string
}

// Prepare loads the named shell for a call, whose only argument is a script. It takes the call's own variables
// out of exec, so any that the caller adds before Start are only defaults.
func (s *Shells) Prepare(name string, exec *wire.Exec) (*Call, error) {
	stored, err := s.records.Shell(name)
	if err != nil {
		return nil, err
	}
	sh := &Call{shells: s, name: name, tokens: s.namespaces.Tokens(), callDir: len(exec.Dirs) > 0, callEnv: exec.Env}
	sh.saved = decodeState(stored).withTokens(sh.tokens)
	if sh.report, err = newReportFile(); err != nil {
		return nil, err
	}
	exec.Env = nil
	if dir := sh.saved.dir; dir != "" && (!sh.callDir || !path.IsAbs(exec.Dirs[0])) {
		exec.Dirs = append([]string{dir}, exec.Dirs...)
		exec.Env = []string{"PWD=" + dir} // keeps the symbolic links in the path
	}
	return sh, nil
}

// Start runs the script in exec. If the login profile is new or has changed, Start reads the profile first.
func (sh *Call) Start(ctx context.Context, exec wire.Exec) (*tenantns.Process, error) {
	key := sh.shells.profileKey(sh.name, exec.User, sh.tokens)
	sh.profile = sh.shells.cachedProfile(key)
	exec.Profile = &wire.Profile{Home: key.home, Stamp: sh.profile.stamp}
	process, err := sh.startWithProfile(ctx, exec)
	if stale, ok := errors.AsType[*wire.Failure](err); ok && stale.Step == wire.StepProfile {
		sh.profile = sh.shells.readProfile(key, stale.Message)
		exec.Profile = nil
		process, err = sh.startWithProfile(ctx, exec)
	}
	if err == nil && sh.profile.problem != nil && !sh.profile.reported.Swap(true) {
		sh.warnings = append(sh.warnings, sh.profile.problem.Error())
	}
	return process, err
}

func (sh *Call) startWithProfile(ctx context.Context, exec wire.Exec) (*tenantns.Process, error) {
	select {
	case <-sh.profile.ready:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	env := slices.Concat(sh.saved.env.list(), sh.savedPath(), sh.callEnv)
	sh.definitions = byName(slices.Concat([]string{defaultUmask}, sh.profile.definitions.list(), sh.saved.definitions.list()))
	maps.DeleteFunc(sh.definitions, func(name, entry string) bool { return name == entry || name == profilePathName })
	for name, entry := range byName(env) {
		if name != entry {
			delete(sh.definitions, variablePrefix+name)
		}
	}
	args, wrapperEnv := wrap(exec.Args[0], sh.definitions, sh.report.tenantPath(), len(sh.callEnv) > 0)
	exec.Programs, exec.Args = programs, args
	exec.Env = slices.Concat(exec.Env, sh.profile.env.list(), env, wrapperEnv)
	return sh.shells.namespaces.Exec(ctx, exec)
}

// savedPath returns the shell's own PATH, if it has one, with the directories that the profile has gained since
// that PATH was saved.
func (sh *Call) savedPath() []string {
	saved, ok := sh.saved.env.value("PATH")
	if !ok {
		return nil
	}
	known, _ := sh.saved.definitions.value(profilePathName)
	return []string{"PATH=" + addDirectories(saved, cmp.Or(known, sh.profile.defaultPath), sh.profile.path)}
}

// StartFailed takes the error of a call that could not start, and returns the error to report. If the
// shell's directory is the cause, the shell forgets that directory, so that later calls can start.
func (sh *Call) StartFailed(err error) error {
	sh.report.remove()
	failure, _ := errors.AsType[*wire.Failure](err)
	if failure == nil || failure.Step != wire.StepDirectory || failure.Path != sh.saved.dir {
		return err
	}
	failure.Message += fmt.Sprintf("; the next call in shell %q starts in the default directory", sh.name)
	return cmp.Or(sh.shells.records.UpdateShell(sh.name, func(stored *pb.Command) {
		if string(stored.GetDir()) == sh.saved.dir {
			stored.Dir = nil
		}
	}), err)
}

// Save stores what the script has changed. The startEnv is the environment that the script started with.
// Save returns a warning if any change could not be stored, or if the profile could not be read.
func (sh *Call) Save(startEnv []string) (warning string) {
	defer sh.report.remove()
	if err := sh.saveReport(startEnv); err != nil {
		sh.warnings = append(sh.warnings, err.Error())
	}
	if len(sh.warnings) == 0 {
		return ""
	}
	return strings.ToValidUTF8(fmt.Sprintf("the shell %q %s", sh.name, strings.Join(sh.warnings, ". It also ")), "\uFFFD")
}

// saveReport returns an error that completes the sentence "the shell NAME ...".
func (sh *Call) saveReport(startEnv []string) (err error) {
	report, ok := sh.report.read()
	if !ok {
		return errors.New("is as it was before this call: the script was killed, ended in exec, or failed with an EXIT trap of its own")
	}
	moved := (sh.callDir || report.dir != report.startDir) && path.IsAbs(report.dir) && !strings.Contains(report.dir, "\x00")
	if moved && len(report.dir) > protocol.MaxPath {
		return fmt.Errorf("is as it was before this call: the path of its directory is over %d bytes", protocol.MaxPath)
	}
	env := report.envChanges(startEnv, sh.callEnv)
	definitions, dropped := report.definitionChanges(sh.definitions, sh.callEnv)
	if byName(env)["PATH"] != "" {
		definitions = append(definitions, profilePathName+"="+sh.profile.path)
	}
	skipped := report.tooLong
	if moved || len(env) > 0 || len(definitions) > 0 {
		hide := hideTokens(sh.tokens, sh.shells.namespaces.Tokens()) // they may have been rotated during the call
		err = sh.shells.records.UpdateShell(sh.name, func(stored *pb.Command) {
			latest := decodeState(stored)
			if moved {
				latest.dir = report.dir
			}
			skipped = slices.Concat(skipped, latest.env.apply(env, maxSaved, hide), latest.definitions.apply(definitions, maxSaved, hide))
			latest.encode(stored)
		})
	}
	switch {
	case err != nil:
		return fmt.Errorf("is as it was before this call: %w", err)
	case !report.hasEnv:
		return errors.New("has kept this call's directory but none of its variables, which were too many or too large")
	case len(skipped) > 0:
		return fmt.Errorf("has not kept this call's change to %.200s: a variable or function must be under 128 KiB, "+
			"the exported variables under 256 KiB in all, and the rest too; use a file", listNames(skipped))
	case !report.hasDefinitions:
		return errors.New("has kept only this call's directory and exported variables, because it has too many other variables")
	case len(dropped) > 0:
		return fmt.Errorf("has unset %.200s, to keep a value of the call's own variables off the disk; export what should last", listNames(dropped))
	}
	return nil
}
