package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/sparse"
)

// Download copies a file or a tree from the guest to this machine, by the rules of [Session.Upload],
// but applies this process's umask, and does not wait for this machine's disk.
//
// Whatever the guest sends, nothing outside the copy is written, and no link inside it is followed.
// A .git that is in the target already is skipped, unless it is the source itself or [CopyOptions.OverwriteGit] is set.
// The links that a download makes can point anywhere, so take care when reading the copy.
func (s *Session) Download(ctx context.Context, source, target string, options CopyOptions) error {
	return s.hold(ctx, func(ctx context.Context, boot string) error {
		return download(ctx, guestSource{s, boot}, source, target, options)
	})
}

func download(ctx context.Context, from guestSource, source, target string, options CopyOptions) error {
	info, err := from.stat(ctx, source)
	if err != nil {
		return err
	}
	dir, name, err := placeCopy(target, nameInside(path.Base(source)), info.IsDir())
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	c := &treeCopy{source: from, top: source, report: options.Progress}
	if err := c.scan(ctx, ".", info, 0); err != nil {
		return err
	}
	if !info.IsDir() {
		return c.copyTo(ctx, localTarget{root, name})
	}
	// The root of a tree is its own top, so that even its neighbours are out of reach.
	if name != "." {
		if err := c.dirs[0].open(ctx, localTarget{root, name}); err != nil {
			return err
		}
	}
	top, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer top.Close()
	if runtime.GOOS == "windows" {
		c.skipIf(SkipName, func(name string) bool { return strings.ContainsAny(name, `\:`) })
	}
	if !options.OverwriteGit {
		c.skipRepositories(top)
	}
	if name == "." {
		c.onlyContents()
	}
	if err := c.copyTo(ctx, localTarget{top, "."}); err != nil {
		_ = c.removeNewRepositories(top) // one that stays is reported by the next copy
		return err
	}
	return nil
}

// placeCopy returns the directory that will hold a copy, and its name there.
// Only the links in target, which the caller chose, are followed.
func placeCopy(target, base string, isDir bool) (dir, name string, err error) {
	switch existing, err := os.Stat(target); {
	case err == nil && existing.IsDir():
		return target, base, nil
	case err == nil && !existing.Mode().IsRegular():
		return "", "", pathError("copy to", target, fmt.Errorf("not a file or a directory: %w", syscall.EINVAL))
	case err == nil:
		if target, err = filepath.EvalSymlinks(target); err != nil {
			return "", "", err
		}
	case !errors.Is(err, fs.ErrNotExist) || target == "" || !isDir && os.IsPathSeparator(target[len(target)-1]):
		return "", "", err
	}
	for os.IsPathSeparator(target[len(target)-1]) {
		target = target[:len(target)-1]
	}
	dir, name = filepath.Split(target)
	return cmp.Or(dir, "."), name, nil
}

// guestSource is the source of a download, or of a copy between sessions.
type guestSource struct {
	session *Session
	boot    string // the one in which the copy began
}

func (g guestSource) stat(ctx context.Context, name string) (fs.FileInfo, error) {
	return g.session.Stat(ctx, name)
}

func (g guestSource) readDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	return g.session.ReadDir(ctx, name)
}

func (g guestSource) readlink(ctx context.Context, name string) (string, error) {
	return g.session.Readlink(ctx, name)
}

func (g guestSource) open(ctx context.Context, name string, info fs.FileInfo) (io.ReadSeekCloser, error) {
	return g.session.newFile(ctx, name, info), nil
}

func (g guestSource) checkLoss(ctx context.Context, top string) error {
	switch ended, err := g.session.bootEnded(ctx, g.boot); {
	case err != nil:
		return pathError("copy", top, err)
	case ended:
		return pathError("copy", top, fmt.Errorf("%w: the session's VM ended, and some of the files went with it", ErrInterrupted))
	}
	_, err := g.stat(ctx, top)
	return err
}

// localTarget is the target of a download.
type localTarget struct {
	root *os.Root
	top  string
}

func (l localTarget) mkdir(_ context.Context, name string, perm fs.FileMode) (fs.FileMode, bool, error) {
	name = path.Join(l.top, name)
	failure := l.root.Mkdir(name, perm)
	info, err := l.root.Lstat(name) // which tells what the umask has left
	if err != nil || !info.IsDir() {
		return 0, false, cmp.Or(failure, err, pathError("mkdir", name, syscall.EEXIST))
	}
	return info.Mode(), failure == nil, nil
}

func (l localTarget) chmod(_ context.Context, name string, mode fs.FileMode) error {
	return l.root.Chmod(path.Join(l.top, name), mode)
}

// write replaces what is at name, so that a link or a hard link there is not written through.
func (l localTarget) write(_ context.Context, name string, info fs.FileInfo, contents io.Reader) error {
	name = path.Join(l.top, name)
	if err := durable.Place(l.root, name, info.Mode().Perm(), func(file *os.File) error { return sparse.Fill(file, contents) }); err != nil {
		return err
	}
	return l.root.Chtimes(name, time.Time{}, info.ModTime())
}

func (l localTarget) symlink(_ context.Context, target, name string) error {
	return durable.Link(l.root, path.Join(l.top, name), func(name string) error { return l.root.Symlink(target, name) })
}

func (l localTarget) finishDir(ctx context.Context, name string, mode fs.FileMode, modified time.Time) error {
	return cmp.Or(l.root.Chtimes(path.Join(l.top, name), time.Time{}, modified), l.chmod(ctx, name, mode))
}
