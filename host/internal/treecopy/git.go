package treecopy

import (
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// isDotGit reports whether the last element of name is .git. It ignores case, as some file systems do.
func isDotGit(name string) bool { return strings.EqualFold(path.Base(name), ".git") }

// skipRepositories removes from the tree everything that would be written in a git repository that exists under root.
// Git runs a repository's hooks and obeys its settings, so a guest that could write there could run programs on this machine.
func (t *tree) skipRepositories(root *os.Root) {
	var protected []fs.FileInfo
	hasDotGit := map[string]bool{}
	for _, dir := range t.dirs {
		parts := repositoryParts(root, dir.name)
		protected = append(protected, parts...)
		hasDotGit[dir.name] = len(parts) > 0
	}
	if len(protected) == 0 {
		return
	}
	// Comparing files instead of names also catches a file system's other spellings, such as GIT~1.
	isProtected := func(name string) bool {
		existing, err := root.Lstat(name)
		return err == nil && slices.ContainsFunc(protected, func(part fs.FileInfo) bool { return os.SameFile(part, existing) })
	}
	t.skipIf(SkipGit, func(name string) bool { return isDotGit(name) && hasDotGit[path.Dir(name)] || isProtected(name) })
}

// repositoryParts describes the .git entry in dir and the directories to which it points. It returns nil if dir has no .git.
func repositoryParts(root *os.Root, dir string) []fs.FileInfo {
	dotGit, err := root.Lstat(path.Join(dir, ".git"))
	if err != nil {
		return nil
	}
	parts := []fs.FileInfo{dotGit}
	gitDir := followPointer(join(root.Name(), dir), ".git", "gitdir: ")
	commonDir := followPointer(gitDir, "commondir", "")
	for _, name := range []string{gitDir, commonDir} {
		if info, err := os.Stat(name); err == nil {
			parts = append(parts, info)
		}
	}
	return parts
}

// followPointer reads a file in dir that holds a prefix and a path, such as the .git file of a worktree or a submodule.
// It returns that path. If the entry is not such a file, it returns the path of the entry itself.
func followPointer(dir, name, prefix string) string {
	const maxSize = 8 << 10
	name = join(dir, name)
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return name
	}
	file, err := os.Open(name)
	if err != nil {
		return name
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxSize))
	pointee, found := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix)
	switch {
	case !found:
		return name
	case filepath.IsAbs(pointee):
		return pointee
	}
	return join(dir, pointee)
}

// removeNewRepositories deletes the .git directories that a failed copy has created.
// They may be incomplete, and running the copy again would skip them.
func (t *tree) removeNewRepositories(root *os.Root) {
	for _, dir := range t.dirs {
		if dir.created && isDotGit(dir.name) {
			_ = root.RemoveAll(dir.name) // if the directory stays, the next copy reports it as skipped
		}
	}
}
