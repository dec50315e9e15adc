package imagebuild

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// These limit what is left of a context after its .dockerignore.
const (
	maxContextBytes   = 2 << 30
	maxContextEntries = 200_000
)

var errContextTooLarge = fmt.Errorf("%w: a context can have %s in %d entries; list in .dockerignore what the build doesn't need",
	host.ErrExhausted, printable.Size(maxContextBytes), maxContextEntries)

// A buildContext is the files that COPY and ADD can read. It is read only through an [os.Root], so no link leads out of it.
type buildContext struct {
	dir    string // empty if there are no files
	ignore *patternmatcher.PatternMatcher
}

// newContext reads the ignore file. As in Docker, DOCKERFILE.dockerignore takes precedence over the context's own.
// A project of Podman's may have .containerignore instead.
func newContext(dir, dockerfile string) (buildContext, error) {
	c := buildContext{dir: dir}
	if dir == "" {
		return c, nil
	}
	if info, err := os.Stat(dir); err != nil {
		return c, fmt.Errorf("the context: %w", err)
	} else if !info.IsDir() {
		return c, fmt.Errorf("%w: the context %s is not a directory", fs.ErrInvalid, dir)
	}
	text, err := readText(os.OpenInRoot(filepath.Dir(dockerfile), filepath.Base(dockerfile)+".dockerignore"))
	for _, name := range []string{".dockerignore", ".containerignore"} {
		if errors.Is(err, fs.ErrNotExist) {
			text, err = readText(os.OpenInRoot(dir, name))
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err == nil {
		c.ignore, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return c, fmt.Errorf("%w: .dockerignore: %w", fs.ErrInvalid, err)
	}
	return c, nil
}

// A visitFunc gets one entry of a context, with its path from the top.
type visitFunc func(root *os.Root, name string, info fs.FileInfo) error

// check refuses a context that is over a limit. It reads no file's contents.
func (c buildContext) check(ctx context.Context) error {
	return c.walk(ctx, func(*os.Root, string, fs.FileInfo) error { return nil })
}

// walk visits each directory, regular file and link that is not ignored, in order of name. It stops at the first limit.
func (c buildContext) walk(ctx context.Context, visit visitFunc) error {
	if c.dir == "" {
		return nil
	}
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var bytes, entries int64
	err = c.walkDirectory(ctx, root, ".", func(root *os.Root, name string, info fs.FileInfo) error {
		entries++
		if info.Mode().IsRegular() {
			bytes += min(info.Size(), maxContextBytes+1)
		}
		if bytes > maxContextBytes || entries > maxContextEntries {
			return fmt.Errorf("at %.256q: %w", name, errContextTooLarge)
		}
		return visit(root, name, info)
	})
	if err != nil {
		return fmt.Errorf("the context %s: %w", c.dir, err)
	}
	return nil
}

func (c buildContext) walkDirectory(ctx context.Context, root *os.Root, dir string, visit visitFunc) error {
	file, err := root.Open(dir)
	if err != nil {
		return err
	}
	infos, err := file.Readdir(-1)
	if err := errors.Join(err, file.Close(), ctx.Err()); err != nil {
		return err
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	for _, info := range infos {
		name := filepath.Join(dir, info.Name())
		ignored, err := c.ignore.MatchesOrParentMatches(name)
		if err != nil {
			return fmt.Errorf("%w: .dockerignore: %w", fs.ErrInvalid, err)
		}
		if isSpecial := info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0; !ignored && !isSpecial {
			err = visit(root, name, info)
		}
		if err == nil && info.IsDir() && (!ignored || c.hasExceptionsIn(name)) {
			err = c.walkDirectory(ctx, root, name, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hasExceptionsIn reports whether a pattern with "!" could match something in an ignored directory.
func (c buildContext) hasExceptionsIn(dir string) bool {
	dir = filepath.ToSlash(dir) + "/"
	return slices.ContainsFunc(c.ignore.Patterns(), func(p *patternmatcher.Pattern) bool {
		pattern := filepath.ToSlash(p.String())
		if wild := strings.IndexAny(pattern, `*?[\`); wild >= 0 && strings.HasPrefix(dir, pattern[:wild]) {
			return p.Exclusion() && (strings.Contains(pattern, "**") || strings.Count(pattern, "/") >= strings.Count(dir, "/"))
		}
		return p.Exclusion() && strings.HasPrefix(pattern, dir)
	})
}

// addTo adds the context's entries to a tar, under a directory. They belong to root, as they do in Docker.
func (c buildContext) addTo(ctx context.Context, archive *tar.Writer, under string) error {
	return c.walk(ctx, func(root *os.Root, name string, info fs.FileInfo) (err error) {
		header, err := tar.FileInfoHeader(withoutOwner{info}, "")
		if err != nil {
			return err
		}
		header.Name, header.Format = under+"/"+filepath.ToSlash(name), tar.FormatGNU
		if runtime.GOOS == "windows" { // it has no permission bits
			header.Mode = 0o755
		}
		if header.Typeflag == tar.TypeSymlink {
			if header.Linkname, err = root.Readlink(name); err != nil {
				return err
			}
		}
		if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
			return err
		}
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
			return fmt.Errorf("%.256q shrank while it was being read; build again", name)
		}
		return err
	})
}

// withoutOwner hides the part of a file's description from which package tar would take its owner.
type withoutOwner struct{ fs.FileInfo }

func (withoutOwner) Sys() any { return nil }
