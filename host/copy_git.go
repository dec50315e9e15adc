package host

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Git runs the hooks and the settings of a repository, so a guest that can write there can run programs on this machine.

// unfinishedMark is a file in a .git folder that a download has made and not yet filled.
// It lets the same download, run again, finish that folder.
const unfinishedMark = "waxvm-unfinished"

// isGit reports whether name is a .git on any file system, including those that ignore case.
func isGit(name string) bool { return strings.EqualFold(path.Base(name), ".git") }

// skipRepositories takes out of a scanned copy all that would be written in a repository that is under root already.
func (c *treeCopy) skipRepositories(root *os.Root) {
	var repositories []fs.FileInfo
	hasGit := map[string]bool{}
	for _, dir := range c.dirs {
		parts := repositoryIn(root, dir.name)
		repositories, hasGit[dir.name] = append(repositories, parts...), len(parts) > 0
	}
	if len(repositories) == 0 {
		return
	}
	// Comparing files rather than names also finds a file system's other spellings, such as GIT~1.
	isRepository := func(name string) bool {
		existing, err := root.Lstat(name)
		return err == nil && slices.ContainsFunc(repositories, func(r fs.FileInfo) bool { return os.SameFile(r, existing) })
	}
	c.skipIf(SkipGit, func(name string) bool { return isGit(name) && hasGit[path.Dir(name)] || isRepository(name) })
}

// repositoryIn describes the .git in dir, if there is one, and the folders that it leads git to.
func repositoryIn(root *os.Root, dir string) (parts []fs.FileInfo) {
	name := path.Join(dir, ".git")
	entry, err := root.Lstat(name)
	if err != nil {
		return nil
	}
	if _, err := root.Lstat(path.Join(name, unfinishedMark)); err == nil && entry.IsDir() {
		return nil
	}
	dir = under(root.Name(), dir)
	gitDir := followPointer(dir, ".git", "gitdir: ")
	parts = append(parts, entry)
	for _, target := range []string{gitDir, followPointer(gitDir, "commondir", "")} {
		if info, err := os.Stat(target); err == nil {
			parts = append(parts, info)
		}
	}
	return parts
}

// followPointer returns the path that a file in dir holds after a prefix, as the .git of a worktree or a submodule does.
// If it is no such file, the result is its own path.
func followPointer(dir, name, prefix string) string {
	const maxPointer = 8 << 10
	name = under(dir, name)
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return name
	}
	file, err := os.Open(name)
	if err != nil {
		return name
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxPointer))
	switch target, found := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix); {
	case !found:
		return name
	case filepath.IsAbs(target):
		return target
	default:
		return under(dir, target)
	}
}

// gitMarker is a localTarget that keeps unfinishedMark in each new .git folder until the copy is whole.
type gitMarker struct{ localTarget }

func (g gitMarker) mkdir(ctx context.Context, name string, perm fs.FileMode) (fs.FileMode, bool, error) {
	mode, made, err := g.localTarget.mkdir(ctx, name, perm)
	if err == nil && made && isGit(name) {
		err = g.root.WriteFile(path.Join(g.top, name, unfinishedMark), nil, 0o600)
	}
	return mode, made, err
}

func (g gitMarker) finishDir(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error {
	if isGit(name) {
		if err := g.root.Remove(path.Join(g.top, name, unfinishedMark)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return g.localTarget.finishDir(ctx, name, mode, modified)
}
