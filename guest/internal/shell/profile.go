//go:build linux

package shell

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

const (
	maxProfiles    = 16        // how many profiles are kept in memory
	maxProfile     = 512 << 10 // the bytes of a profile's exported variables, and separately of its definitions
	profileTimeout = time.Minute
)

// A profile is what a user's login files set, such as /etc/profile, ~/.profile and ~/.bashrc.
//
// Those files can be slow, and can print, read or exit. So they run in a process of their own, once for each
// shell and user in each boot, and again when they change. That process is an interactive login shell, because a
// usual ~/.bashrc returns at once from any other.
type profile struct {
	key   profileKey
	stamp string        // see wire.Profile
	ready chan struct{} // closed once the fields below are set

	env, definitions  entries
	defaultPath, path string      // the PATH before and after the profile
	problem           error       // completes the sentence "the shell NAME ..."
	reported          atomic.Bool // a call has warned of the problem
}

// A profileKey is everything that a profile depends on, apart from its files.
type profileKey struct {
	shell, user string
	home        string // empty unless the defaults set HOME
	defaults    [sha256.Size]byte
}

func (s *Shells) profileKey(shell, user string, current tokens) profileKey {
	defaults := s.namespaces.Defaults()
	home, _ := byName(defaults.Env).value("HOME")
	return profileKey{
		shell: shell, user: cmp.Or(user, defaults.User), home: home,
		defaults: sha256.Sum256([]byte(wire.Pack(defaults.Env) + fmt.Sprint(current))),
	}
}

// cachedProfile returns the latest profile that has a key, or else the profile of a user with no login files.
func (s *Shells) cachedProfile(key profileKey) *profile {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.takeProfile(key)
	if p == nil {
		p = &profile{ready: make(chan struct{})}
		close(p.ready)
		return p
	}
	s.profiles = append(s.profiles, p)
	return p
}

// readProfile starts to read the login files, unless another call has already done so for the same stamp. The
// reading outlasts the call, so that calls with short timeouts don't each start it anew.
func (s *Shells) readProfile(key profileKey, stamp string) *profile {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.takeProfile(key)
	if p == nil || p.stamp != stamp {
		p = &profile{key: key, stamp: stamp, ready: make(chan struct{})}
		go func() {
			defer close(p.ready)
			p.problem = s.logIn(p)
		}()
	}
	s.profiles = append(slices.Delete(s.profiles, 0, max(0, len(s.profiles)+1-maxProfiles)), p)
	return p
}

// takeProfile removes the profile that has a key from the cache, and returns it or nil. The caller holds s.mu.
func (s *Shells) takeProfile(key profileKey) *profile {
	i := slices.IndexFunc(s.profiles, func(p *profile) bool { return p.key == key })
	if i < 0 {
		return nil
	}
	p := s.profiles[i]
	s.profiles = slices.Delete(s.profiles, i, i+1)
	return p
}

// logIn runs a login shell, and fills in p from its report.
func (s *Shells) logIn(p *profile) error {
	file, err := newReportFile()
	if err != nil {
		return s.retryLater(p, err)
	}
	defer file.remove()
	ctx, cancel := context.WithTimeout(context.Background(), profileTimeout)
	defer cancel()
	process, err := s.namespaces.Exec(ctx, wire.Exec{Programs: programs, Args: loginArgs(file.tenantPath()), User: p.key.user, EmptyStdin: true, MergeStderr: true})
	if err != nil {
		return s.retryLater(p, err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, process.Stdout) // until the programs that the profile has started are gone too
		process.Stdout.Close()
	}()
	stopKilling := context.AfterFunc(ctx, process.Kill)
	process.Wait()
	stopKilling()
	go process.WaitEmptyAndRelease()

	report, _ := file.read()
	if !report.hasEnv {
		return errors.New("runs without its login profile, which exited, ran exec or took over a minute; check ~/.profile and ~/.bashrc")
	}
	if skipped := p.fill(process.Env, report); len(skipped) > 0 {
		return fmt.Errorf("lacks %.200s from its login profile: a variable or function must be under 128 KiB, and all of them under 512 KiB",
			listNames(skipped))
	}
	return nil
}

// retryLater makes the next call try again to read a profile whose login shell could not start.
func (s *Shells) retryLater(p *profile, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takeProfile(p.key)
	return fmt.Errorf("ran this call without its login profile: %w", cause)
}

// fill takes the profile from the report of a login shell. It returns the names of what did not fit.
func (p *profile) fill(startEnv []string, r report) (skipped []string) {
	p.env, p.definitions = entries{}, entries{}
	definitions, _ := r.definitionChanges(nil, nil)
	definitions = slices.DeleteFunc(definitions, isInteractiveAlias)
	skipped = slices.Concat(r.tooLong,
		p.env.apply(r.envChanges(startEnv, nil), maxProfile, hideTokens()), p.definitions.apply(definitions, maxProfile, hideTokens()))

	// Debian's /etc/profile replaces PATH, which would lose the image's directories.
	p.defaultPath, _ = byName(startEnv).value("PATH")
	p.path = p.defaultPath
	if changed, ok := p.env.value("PATH"); ok {
		p.path = restoreDirectories(changed, p.defaultPath)
	}
	p.env["PATH"] = "PATH=" + p.path
	return skipped
}

// isInteractiveAlias reports whether a definition is an alias that adds flags to a command, as rm='rm -i' does.
// Such aliases are for a person at a terminal.
func isInteractiveAlias(definition string) bool {
	name, ok := strings.CutPrefix(nameOf(definition), aliasPrefix)
	return ok && strings.Contains(definition, name+"='"+name+" ")
}

// restoreDirectories returns the PATH original, with the directories that changed has put before and after it.
func restoreDirectories(changed, original string) string {
	dirs, kept := strings.Split(changed, ":"), strings.Split(original, ":")
	isKept := func(dir string) bool { return slices.Contains(kept, dir) }
	first := slices.IndexFunc(dirs, isKept)
	if first < 0 {
		first = len(dirs)
	}
	return strings.Join(slices.Concat(dirs[:first], kept, slices.DeleteFunc(dirs[first:], isKept)), ":")
}

// addDirectories adds to the PATH own the directories that are in after but not in before. Each goes in front of
// the directory that follows it in after, so a virtual environment at the start of own stays first.
func addDirectories(own, before, after string) string {
	const maxDirectories = 1024 // bounds the time that this takes
	dirs, known, wanted := strings.Split(own, ":"), strings.Split(before, ":"), strings.Split(after, ":")
	next := len(dirs)
	for _, dir := range slices.Backward(wanted[:min(len(wanted), maxDirectories)]) {
		if i := slices.Index(dirs, dir); i >= 0 {
			next = min(next, i)
		} else if dir != "" && !slices.Contains(known, dir) {
			dirs = slices.Insert(dirs, next, dir)
		}
	}
	return strings.Join(dirs, ":")
}
