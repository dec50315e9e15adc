package treecopy

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
)

// This file has the rules for a client on Windows. It is compiled everywhere, so that tests on Linux cover it.

var errWindowsName = errors.New("the name is not allowed on Windows; give the copy another")

// isBadOnWindows reports whether Windows would refuse a file's name, or take it for a path, a device or another name.
// Only a Windows build knows the names of devices, such as CON.
func isBadOnWindows(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune(`\:*?"<>|`, r) }) ||
		strings.TrimRight(name, ". ") != name || !filepath.IsLocal(name)
}

// skipForWindows removes from a download what Windows can't store. That includes links: making one takes a privilege,
// and a link to //server/share would have Windows log in to a server of the guest's choosing.
func (t *tree) skipForWindows() {
	t.skipIf(SkipName, func(name string) bool { return isBadOnWindows(path.Base(name)) })
	for _, link := range t.links {
		t.skipped = append(t.skipped, skippedEntry{link.name, SkipLink})
	}
	t.links = nil
}

// guessModes gives Linux's usual modes to an upload from Windows, where every file seems to be writable by all and
// executable by none. A file becomes executable if it is a script or a Linux program.
func (t *tree) guessModes(ctx context.Context) error {
	for _, dir := range t.dirs {
		dir.info = withMode{dir.info, fs.ModeDir | 0o755}
	}
	for _, file := range t.files {
		if err := ctx.Err(); err != nil {
			return copyError(t.top, err)
		}
		mode := file.info.Mode() & 0o644
		if t.isProgram(ctx, file) {
			mode |= 0o111
		}
		file.info = withMode{file.info, mode}
	}
	return nil
}

// isProgram reports whether a file starts as one that Linux can run. It ignores errors, which the copy will meet too.
func (t *tree) isProgram(ctx context.Context, e *entry) bool {
	file, err := t.source.open(ctx, join(t.top, e.name), e.info)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 4))
	return strings.HasPrefix(string(head), "#!") || string(head) == "\x7fELF"
}

type withMode struct {
	fs.FileInfo
	mode fs.FileMode
}

func (w withMode) Mode() fs.FileMode { return w.mode }
