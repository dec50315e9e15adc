//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// launch starts the requested program, with the descriptors that wire.Exec describes.
func launch(e wire.Exec, files []int) (wire.Started, error) {
	if len(files) != 4 && (len(files) != 1 || e.Terminal == "") {
		return wire.Started{}, fmt.Errorf("receive the standard streams: %w", unix.EMFILE)
	}
	who, err := lookUpUser(e.User)
	if err != nil {
		return wire.Started{}, toFailure(wire.StepUser, err)
	}
	if e.MakeDir && len(e.Dirs) > 0 {
		makeDir(e.Dirs[0], e.DirOwner)
	}
	if err := checkProfile(e.Profile, who); err != nil {
		return wire.Started{}, err
	}
	p := plan{Exec: e, who: who}
	p.Env = mergeEnv(append(who.env(), e.Env...))
	c, err := p.newChild(files)
	if err != nil {
		return wire.Started{}, toFailure(wire.StepProgram, fmt.Errorf("program %q: %w", e.Args[0], err))
	}
	pid, err := c.fork()
	if err != nil {
		return wire.Started{}, toFailure(wire.StepFork, fmt.Errorf("fork: %w", err))
	}
	if c.step != stepExec || c.errno != 0 {
		return wire.Started{}, p.explain(c)
	}
	return wire.Started{PID: pid, TenantPID: c.pid, Env: p.Env}, nil
}

// A plan is a request whose user and environment have been worked out.
type plan struct {
	wire.Exec
	who account
}

// candidates returns the files to try. With a name alone, that is as in execvp, but without its fallback to a shell.
func (p plan) candidates() (paths []string, _ search) {
	switch name := p.Args[0]; {
	case len(p.Programs) > 0:
		return p.Programs, firstExisting
	case name == "" || strings.Contains(name, "/"):
		return []string{name}, onlyProgram
	}
	for dir := range strings.SplitSeq(p.path(), ":") {
		if dir == "" {
			dir = "."
		}
		paths = append(paths, dir+"/"+p.Args[0])
	}
	return paths, firstAllowed
}

// path returns the program's PATH.
func (p plan) path() string {
	for _, entry := range p.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			return value
		}
	}
	return defaultPath
}

// newChild fails if a string has a NUL.
func (p plan) newChild(files []int) (*child, error) {
	var failed error
	cStrings := func(texts ...string) []*byte {
		pointers, err := syscall.SlicePtrFromStrings(texts) // ends with nil
		if err != nil {
			failed, pointers = err, make([]*byte, len(texts)+1)
		}
		return pointers
	}
	c := &child{cgroup: files[0], uid: uintptr(p.who.uid), gid: uintptr(p.who.gid), dirs: cStrings(p.Dirs...)[:len(p.Dirs)], env: cStrings(p.Env...)}
	copy(c.streams[:], files[1:])
	if p.Terminal != "" {
		c.terminal = cStrings(p.Terminal)[0]
	}
	for _, group := range p.who.groups {
		c.groups = append(c.groups, uint32(group))
	}
	var paths []string
	paths, c.search = p.candidates()
	args := cStrings(p.Args...)
	for i, file := range cStrings(paths...)[:len(paths)] {
		if c.search == firstExisting { // each runs under its own name
			args = append(cStrings(path.Base(paths[i]))[:1], args[1:]...)
		}
		c.programs = append(c.programs, program{file, args})
	}
	return c, failed
}

// explain says why a child has not executed a program.
func (p plan) explain(c *child) error {
	if c.errno == 0 {
		return toFailure(wire.StepFork, errors.New("the call's process was killed before it could run the program"))
	}
	switch c.step {
	case stepCgroup:
		return toFailure(wire.StepFork, fmt.Errorf("join the call's cgroup: %w", c.errno))
	case stepStreams:
		return fmt.Errorf("set up the standard streams: %w", c.errno)
	case stepGroups:
		return toFailure(wire.StepUser, fmt.Errorf("groups %v: %w", p.who.groups, c.errno))
	case stepGID:
		return toFailure(wire.StepUser, fmt.Errorf("group %d: %w", p.who.gid, c.errno))
	case stepUID:
		return toFailure(wire.StepUser, fmt.Errorf("user %d: %w", p.who.uid, c.errno))
	case stepDir:
		refused := toFailure(wire.StepDirectory, fmt.Errorf("working directory %q: %w", p.Dirs[c.index], c.errno))
		refused.Path = p.Dirs[c.index]
		return refused
	}
	name, cause := p.Args[0], explainExec(c.errno, c.exists)
	switch {
	case c.search == firstExisting && c.step == stepSearch:
		return toFailure(wire.StepProgram, fmt.Errorf("the image needs one of %s: %w", strings.Join(p.Programs, ", "), cause))
	case c.search == firstExisting:
		name = p.Programs[c.index]
	case c.step == stepSearch:
		cause = fmt.Errorf("%w in PATH %q", cause, p.path())
	}
	return toFailure(wire.StepProgram, fmt.Errorf("program %q: %w", name, cause))
}

// explainExec improves on the error from executing a file.
func explainExec(err error, fileExists bool) error {
	if fileExists && errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("its interpreter or loader is missing: %w", err)
	}
	return err
}

// mergeEnv keeps only the last entry for each name. If that entry is a bare name, the variable is unset.
func mergeEnv(entries []string) []string {
	env := make([]string, 0, len(entries))
	seen := map[string]bool{}
	for _, entry := range slices.Backward(entries) {
		name, _, set := strings.Cut(entry, "=")
		if set && !seen[name] {
			env = append(env, entry)
		}
		seen[name] = true
	}
	slices.Reverse(env)
	return env
}
