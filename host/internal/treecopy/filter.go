package treecopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/gitignore"
	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// These limit what a directory and its parents hold in memory together.
const (
	maxIgnoreBytes = 1 << 20   // of ignore files
	maxIndexBytes  = 128 << 20 // of git's indexes
)

var errRulesTooLarge = fmt.Errorf("%w: a directory and its parents can have %d MiB of ignore files, and %d MiB of git indexes; use patterns to exclude instead",
	hosterr.ErrExhausted, maxIgnoreBytes>>20, maxIndexBytes>>20)

// A filter decides which entries of one directory are copied. It is a value, from which the filters of the
// subdirectories are derived.
type filter struct {
	source  source
	exclude gitignore.Patterns
	path    []string // of the directory, from the top of the copy

	// The rest is for Options.GitIgnore.
	useGit      bool
	repoPath    []string // of the directory, from the top of its repository, or else from the top of the copy
	ignoreFiles []ignoreFile
	index       gitignore.Index
	ignored     bool // git ignores the directory, so only tracked paths in it are copied

	ignoreBytes, indexBytes int
}

// An ignoreFile holds patterns that start at the directory repoPath[:depth]. A later file overrides an earlier one.
type ignoreFile struct {
	depth    int
	patterns gitignore.Patterns
}

// parseExclude parses Options.Exclude.
func parseExclude(texts []string) (patterns gitignore.Patterns, _ error) {
	for _, text := range texts {
		// A .gitignore has no "./", but a path on a command line often does.
		rest, negated := strings.CutPrefix(text, "!")
		if strings.HasPrefix(rest, "./") {
			rest = rest[1:]
		}
		if negated {
			rest = "!" + rest
		}
		pattern, ok := gitignore.ParsePattern(rest)
		if !ok {
			return nil, fmt.Errorf(`%w: the pattern %.80q is empty or has a malformed [ or \; write those as \[ and \\`, fs.ErrInvalid, text)
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

// child returns the filter for an entry of the directory, or false if the entry is left out.
func (f filter) child(name string, isDir bool) (_ filter, copied bool) {
	f.path, f.repoPath = append(slices.Clip(f.path), name), append(slices.Clip(f.repoPath), name)
	excluded, decided := f.exclude.Match(f.path, isDir)
	switch {
	case name == ".git": // a pattern such as "build" must not remove the branch of that name
		f.exclude, f.useGit = f.exclude.Anchored(), false
	case decided:
		f.ignored = false
	case f.useGit:
		f.ignored = f.ignored || f.matchesIgnoreFile(isDir)
		excluded = f.ignored && !f.index.Tracks(strings.Join(f.repoPath, "/"))
	}
	return f, !excluded
}

func (f filter) matchesIgnoreFile(isDir bool) bool {
	for _, file := range slices.Backward(f.ignoreFiles) {
		if ignored, matched := file.patterns.Match(f.repoPath[file.depth:], isDir); matched {
			return ignored
		}
	}
	return false
}

// findsRules reports whether load could find any rules in a directory that has those entries.
func (f filter) findsRules(entries []fs.DirEntry) bool {
	return f.useGit && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".git" || e.Name() == ".gitignore" })
}

// load adds the rules of the filter's own directory, which is at dir in the source and has those entries.
func (f *filter) load(ctx context.Context, dir string, entries []fs.DirEntry) error {
	if !f.useGit {
		return nil
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".git" }) {
		if err := f.loadRepository(ctx, dir); err != nil {
			return err
		}
	}
	// Git doesn't follow a .gitignore that is a link.
	if f.ignored || !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" && e.Type().IsRegular() }) {
		return nil
	}
	return f.loadIgnoreFile(ctx, join(dir, ".gitignore"))
}

// loadRepository replaces the rules with those of the repository whose top is dir.
func (f *filter) loadRepository(ctx context.Context, dir string) error {
	f.repoPath, f.ignoreFiles, f.ignored = nil, nil, false
	gitDir, err := f.readPointer(ctx, dir, ".git", "gitdir: ", join(dir, ".git"))
	if err != nil {
		return err
	}
	commonDir, err := f.readPointer(ctx, gitDir, "commondir", "", gitDir)
	if err != nil {
		return err
	}
	indexFile := join(gitDir, "index")
	data, err := f.read(ctx, indexFile, maxIndexBytes)
	if f.index = (gitignore.Index{}); len(data) > 0 {
		f.index, err = gitignore.ParseIndex(data, maxIndexBytes-f.indexBytes)
		f.indexBytes += f.index.Size
		if errors.Is(err, gitignore.ErrIndexTooLarge) {
			err = errRulesTooLarge
		}
		err = copyError(indexFile, err)
	}
	if err != nil {
		return err
	}
	return f.loadIgnoreFile(ctx, join(commonDir, "info/exclude"))
}

// readPointer returns the path in a file such as the .git of a worktree or a submodule, or else fallback.
func (f *filter) readPointer(ctx context.Context, dir, name, prefix, fallback string) (string, error) {
	text, err := f.read(ctx, join(dir, name), maxIgnoreBytes)
	pointee, found := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix)
	switch {
	case !found || pointee == "":
		return fallback, err
	case path.IsAbs(pointee) || strings.Index(pointee, ":/") == 1: // the second is a path on Windows
		return pointee, nil
	}
	return join(dir, pointee), nil
}

func (f *filter) loadIgnoreFile(ctx context.Context, name string) error {
	text, err := f.read(ctx, name, maxIgnoreBytes-f.ignoreBytes)
	f.ignoreBytes += len(text)
	f.ignoreFiles = append(slices.Clip(f.ignoreFiles), ignoreFile{len(f.repoPath), gitignore.Parse(string(text))})
	return err
}

// read returns the contents of a file, or nothing if it is missing or is not a regular file.
func (f *filter) read(ctx context.Context, name string, limit int) ([]byte, error) {
	info, err := f.source.Stat(ctx, name)
	if isGone(err) || err == nil && !info.Mode().IsRegular() {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	file, err := f.source.open(ctx, name, info)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		err = copyError(name, errRulesTooLarge)
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

// loadParents adds the rules of the directories above top, if top is inside a repository. They apply to what is
// in top, but top itself is copied even if they ignore it.
func (f *filter) loadParents(ctx context.Context, top string) error {
	dirs, infos, err := f.climbToRepository(ctx, top)
	if err != nil {
		return err
	}
	for i := len(dirs) - 1; i > 0; i-- {
		entries, err := f.source.ReadDir(ctx, dirs[i])
		if err == nil {
			err = f.load(ctx, dirs[i], entries)
		}
		if err != nil {
			return err
		}
		// The path of top may be relative or lead through links, so it doesn't give the names of the parents.
		next := slices.IndexFunc(entries, func(e fs.DirEntry) bool {
			info, err := e.Info()
			if runtime.GOOS == "windows" && e.IsDir() { // on FAT, for one, a listing does not identify its files
				info, err = f.source.Stat(ctx, join(dirs[i], e.Name()))
			}
			return err == nil && f.source.sameFile(info, infos[i-1])
		})
		if next < 0 {
			return copyError(dirs[i-1], errors.New("can't find this directory in its parent, and so can't apply git's rules"))
		}
		f.repoPath = append(f.repoPath, entries[next].Name())
		f.useGit = entries[next].Name() != ".git"
	}
	return nil
}

// climbToRepository lists top and its parents, up to the nearest that has a .git. It lists none if none has.
func (f *filter) climbToRepository(ctx context.Context, top string) (dirs []string, infos []fs.FileInfo, _ error) {
	for dir := top; len(dirs) < maxDepth; dir = join(dir, "..") {
		info, err := f.source.Stat(ctx, dir)
		if err == nil && len(infos) > 0 && f.source.sameFile(info, infos[len(infos)-1]) { // the root is its own parent
			break
		}
		if err == nil {
			dirs, infos = append(dirs, dir), append(infos, info)
			_, err = f.source.Stat(ctx, join(dir, ".git"))
		}
		if errors.Is(err, fs.ErrPermission) {
			break
		}
		if !isGone(err) {
			return dirs, infos, err
		}
	}
	return nil, nil, nil
}
