package imagebuild

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// maxText is the size of the largest Dockerfile or .dockerignore.
const maxText = 1 << 20

// readInputs reads the Dockerfile and its rules for the context.
func readInputs(opts Options, platform string) (*plan, buildContext, error) {
	if opts.Context == "" && opts.Dockerfile == "" {
		return nil, buildContext{}, fmt.Errorf("%w: give a Context or a Dockerfile", fs.ErrInvalid)
	}
	dockerfile := cmp.Or(opts.Dockerfile, filepath.Join(opts.Context, "Dockerfile"))
	files, err := newContext(opts.Context, dockerfile)
	if err != nil {
		return nil, files, err
	}
	var text string
	if opts.Dockerfile == "" {
		text, err = readText(os.OpenInRoot(opts.Context, "Dockerfile"))
	} else {
		text, err = readText(os.Open(dockerfile))
	}
	if err != nil {
		return nil, files, err
	}
	p, err := newPlan(text, opts, platform)
	return p, files, err
}

// readText reads and closes a file that has just been opened, unless that failed with err.
// It accepts UTF-8, and UTF-16 with a byte order mark, with either kind of line ending.
func readText(file *os.File, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxText+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxText {
		return "", fmt.Errorf("%w: %s is over the limit of %s", fs.ErrInvalid, file.Name(), printable.Size(maxText))
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || strings.Contains(text, "\x00") {
		return "", fmt.Errorf("%w: %s is not text; save it as UTF-8", fs.ErrInvalid, file.Name())
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

var (
	dockerfileName  = regexp.MustCompile(`(?i)(^|\.)(docker|container)file$`)
	fromInstruction = regexp.MustCompile(`(?im)^[ \t]*FROM[ \t]+\S`)
)

// IsDockerfile reports whether path is a regular file that has the name of a Dockerfile, or is text with a FROM instruction.
func IsDockerfile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	text, _ := readText(os.Open(path))
	return dockerfileName.MatchString(filepath.Base(path)) || fromInstruction.MatchString(text)
}

// InputKey is for the waxvm command, which keeps the images that it builds on demand. It is not a stable API.
//
// The key is 64 hex digits. It changes with the Dockerfile's steps, with the size or time of any file of the context,
// and with the stored images that the Dockerfile names. It does not change when a registry's tag moves.
func InputKey(ctx context.Context, store *host.Images, opts Options) (string, error) {
	platform, err := store.Platform(ctx)
	if err != nil {
		return "", err
	}
	p, files, err := readInputs(opts, platform)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, platform, opts.Args, p.text(len(p.steps), func(name string) string { return name }))
	for name := range p.images() {
		image, err := findStored(ctx, store, cmp.Or(opts.Aliases[name], name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		fmt.Fprintln(hash, image.Digest)
	}
	err = files.walk(ctx, func(_ *os.Root, name string, info fs.FileInfo) error {
		if info.IsDir() { // its time also changes with what is ignored
			fmt.Fprintf(hash, "%q %v\n", name, info.Mode())
		} else {
			fmt.Fprintf(hash, "%q %v %d %d\n", name, info.Mode(), info.Size(), info.ModTime().UnixNano())
		}
		return nil
	})
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}
