package treecopy

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/waxvm/waxvm/host/internal/guestfs"
)

// Download copies a file or a tree from a guest to this machine.
func Download(ctx context.Context, from guestfs.Client, sourcePath, targetPath string, options Options) error {
	lease, err := acquire(ctx, from)
	if err != nil {
		return err
	}
	defer lease.Release()
	return download(ctx, guestSource{lease}, sourcePath, targetPath, options)
}

func download(ctx context.Context, from source, sourcePath, targetPath string, options Options) error {
	info, err := from.Stat(ctx, sourcePath)
	if err != nil {
		return err
	}
	dir, name, err := resolveLocalTarget(targetPath, nameInDirectory(path.Base(sourcePath)), info.IsDir())
	if err != nil {
		return err
	}
	if runtime.GOOS == "windows" && name != "." && isBadOnWindows(name) {
		return copyError(name, errWindowsName)
	}
	parent, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	t, err := scan(ctx, from, sourcePath, info, options)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return t.copyTo(ctx, localTarget{parent, name}, options.Progress)
	}
	return downloadDir(ctx, t, parent, name, options)
}

// downloadDir writes a tree as the directory with a name in parent. If the name is ".", it writes only the tree's contents.
func downloadDir(ctx context.Context, t *tree, parent *os.Root, name string, options Options) error {
	contentsOnly := name == "."
	if !contentsOnly {
		if err := t.dirs[0].prepare(ctx, localTarget{parent, name}); err != nil {
			return err
		}
	}
	// The copy gets an os.Root of its own, so that not even the other entries of parent are in reach.
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	if runtime.GOOS == "windows" {
		t.skipForWindows()
	}
	if runtime.GOOS == "windows" || runtime.GOOS == "darwin" {
		t.skipCaseTwins()
	}
	if !options.OverwriteGit {
		t.skipRepositories(root)
	}
	if contentsOnly {
		t.omitTop()
	}
	if err := t.copyTo(ctx, localTarget{root, "."}, options.Progress); err != nil {
		t.removeNewRepositories(root)
		return err
	}
	return nil
}

// skipCaseTwins keeps only one of the names that differ just in case. Where a file system ignores case,
// the others would overwrite it unnoticed.
func (t *tree) skipCaseTwins() {
	kept := map[string]string{}
	t.skipIf(SkipCase, func(name string) bool {
		folded := strings.ToLower(name)
		kept[folded] = cmp.Or(kept[folded], name)
		return kept[folded] != name
	})
}

// resolveLocalTarget returns the directory that will hold a download, and the download's name in it.
// It follows links in targetPath, because the caller chose that path.
func resolveLocalTarget(targetPath, sourceName string, sourceIsDir bool) (dir, name string, err error) {
	existing, err := os.Stat(targetPath)
	switch {
	case err == nil && existing.IsDir():
		return targetPath, sourceName, nil
	case err == nil && !existing.Mode().IsRegular():
		return "", "", &fs.PathError{Op: "copy to", Path: targetPath, Err: errNotFileOrDir}
	case err == nil:
		targetPath, err = filepath.EvalSymlinks(targetPath)
		if err != nil {
			return "", "", err
		}
	case !errors.Is(err, fs.ErrNotExist), targetPath == "":
		return "", "", err
	case !sourceIsDir && endsInSeparator(targetPath): // a file can't go in a directory that is missing
		return "", "", err
	}
	for endsInSeparator(targetPath) {
		targetPath = targetPath[:len(targetPath)-1]
	}
	dir, name = filepath.Split(targetPath)
	return cmp.Or(dir, "."), name, nil
}

func endsInSeparator(name string) bool { return os.IsPathSeparator(name[len(name)-1]) }
