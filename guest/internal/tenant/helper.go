//go:build linux

package tenant

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// usualTimerSlack is Linux's default, in nanoseconds. The tenant's programs get it in place of
// wire.TimerSlack.
const usualTimerSlack = 50_000

// helper tells the init that it is ready and what its PID is, and then serves one request.
//
// A request means following the tenant's paths, which can block forever or lead through /proc/self. So a helper
// holds nothing but its call's streams and its socket.
func helper(control *os.File) error {
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	if err := wire.WriteOK(control, strconv.Itoa(os.Getpid())); err != nil {
		return err
	}
	cacheRoot()
	request, err := wire.Read(control, 1)
	if err != nil {
		return err
	}
	switch kind, args := request[0], request[1:]; {
	case kind == wire.RequestFiles && len(args) == 4:
		makeDir(args[1], args[2])
		return serveFiles(args[0], args[1], args[3] == "true", control)
	case kind == wire.RequestPinAndTrust && len(args) == 2:
		err = errors.Join(pinHosts(args[0]), trust(args[1]))
	case kind == wire.RequestTrustJava && len(args) == 2:
		err = trustInRunningJava(args[0], args[1])
	case kind == wire.RequestRename && len(args) == 2:
		err = writeIdentity(wire.Identity{Hostname: args[0], MachineID: args[1]})
	default:
		exec, err := wire.ParseExec(request)
		if err != nil {
			return err
		}
		return execProgram(exec, control)
	}
	if err != nil {
		return err
	}
	return wire.WriteOK(control)
}

// execProgram replaces this process with the requested program. It returns only if that fails.
func execProgram(e wire.Exec, control *os.File) error {
	who, err := lookUpUser(e.User)
	if err != nil {
		return toFailure(wire.StepUser, err)
	}
	if err := setUpStreams(e, who); err != nil {
		return fmt.Errorf("set up the standard streams: %w", err)
	}
	if e.MakeDir && len(e.Dirs) > 0 {
		makeDir(e.Dirs[0], e.DirOwner)
	}
	if err := who.switchTo(); err != nil {
		return toFailure(wire.StepUser, err)
	}
	for _, dir := range e.Dirs {
		if err := unix.Chdir(dir); err != nil {
			refused := toFailure(wire.StepDirectory, fmt.Errorf("working directory %q: %w", dir, err))
			refused.Path = dir
			return refused
		}
	}
	if err := checkProfile(e.Profile, who); err != nil {
		return err
	}
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, usualTimerSlack, 0, 0, 0) // accepts any value
	env := mergeEnv(append(who.env(), e.Env...))
	if err := wire.WriteOK(control, env...); err != nil {
		return err
	}
	if len(e.Programs) > 0 {
		return toFailure(wire.StepProgram, execFirst(e.Programs, e.Args, env))
	}
	return toFailure(wire.StepProgram, fmt.Errorf("program %q: %w", e.Args[0], execPath(e.Args, env)))
}

// makeDir creates a working directory and its parents, if they are missing. What it creates belongs to owner,
// or to root if there is no such user. A failure shows when the directory is used.
func makeDir(dir, owner string) {
	if dir == "/" || exists(dir) {
		return
	}
	makeDir(path.Dir(dir), owner)
	if unix.Mkdir(dir, 0o755) != nil {
		return
	}
	if who, err := lookUpUser(owner); err == nil {
		_ = unix.Lchown(dir, who.uid, who.gid)
	}
}

// setUpStreams arranges descriptors 0 to 2. It makes the user their owner, so that the program can open
// /dev/stdin and the like.
func setUpStreams(e wire.Exec, who account) error {
	var errs []error
	if e.Terminal != "" {
		tty, err := unix.Open(e.Terminal, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		errs = append(errs, unix.IoctlSetInt(tty, unix.TIOCSCTTY, 0), unix.Dup3(tty, 0, 0), unix.Dup3(tty, 1, 0))
	}
	if e.Terminal != "" || e.MergeStderr {
		errs = append(errs, unix.Dup3(1, 2, 0))
	}
	for fd := range 3 {
		// EINVAL means that the ID is out of range, for which switchTo gives a better error.
		if err := unix.Fchown(fd, who.uid, -1); !errors.Is(err, unix.EINVAL) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// mergeEnv keeps only the last entry for each name. If that entry is a bare name, the variable is unset.
func mergeEnv(entries []string) []string {
	var env []string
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

// execPath is execvp without its fallback to a shell.
func execPath(args, env []string) error {
	if args[0] == "" || strings.Contains(args[0], "/") {
		return execFile(args[0], args, env)
	}
	dirs := defaultPath
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			dirs = value
		}
	}
	var refused error
	for dir := range strings.SplitSeq(dirs, ":") {
		if dir == "" {
			dir = "."
		}
		if file := dir + "/" + args[0]; exists(file) {
			if refused = execFile(file, args, env); !errors.Is(refused, unix.EACCES) {
				break
			}
		}
	}
	if refused != nil {
		return refused
	}
	return fmt.Errorf("%w in PATH %q", unix.ENOENT, dirs)
}

// execFirst executes the first of the programs that exists, under its own name.
func execFirst(programs, args, env []string) error {
	for _, file := range programs {
		if exists(file) {
			args[0] = path.Base(file)
			return fmt.Errorf("program %q: %w", file, execFile(file, args, env))
		}
	}
	return fmt.Errorf("the image needs one of %s: %w", strings.Join(programs, ", "), unix.ENOENT)
}

func execFile(file string, args, env []string) error {
	err := syscall.Exec(file, args, env)
	if errors.Is(err, unix.ENOENT) && exists(file) {
		return fmt.Errorf("its interpreter or loader is missing: %w", err)
	}
	return err
}

func exists(file string) bool { return unix.Access(file, unix.F_OK) == nil }
