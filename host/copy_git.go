package host

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Git runs the hooks and the settings of a repository, so a guest that can write there can run programs on this machine.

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

// repositoryIn describes the .git in dir, if there is one, and the directories that it leads git to.
func repositoryIn(root *os.Root, dir string) (parts []fs.FileInfo) {
	name := path.Join(dir, ".git")
	entry, err := root.Lstat(name)
	if err != nil {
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

// removeNewRepositories deletes the .git directories that a failed copy has made. They may be incomplete,
// and the same copy, run again, would skip them.
func (c *treeCopy) removeNewRepositories(root *os.Root) (err error) {
	for _, dir := range c.dirs {
		if dir.made && isGit(dir.name) {
			err = errors.Join(err, root.RemoveAll(dir.name))
		}
	}
	return err
}
