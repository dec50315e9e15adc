package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
)

// imageFor returns the name of the stored image that a NAME or SOURCE stands for, and builds it if need be.
func imageFor(ctx context.Context, v *voice, text string) (string, error) {
	return findOrBuild(ctx, v, text, rootfs.Options{})
}

// rootImageFor is imageFor for the image that a session boots.
func rootImageFor(ctx context.Context, v *voice, text string) (string, error) {
	return findOrBuild(ctx, v, text, rootfs.Options{Root: true, Warn: adviseOnProjects(v)})
}

func findOrBuild(ctx context.Context, v *voice, text string, options rootfs.Options) (string, error) {
	store, all, err := storedImages()
	if err != nil {
		return "", err
	}
	stored := func(name string) bool {
		return slices.ContainsFunc(all, func(image host.Image) bool { return image.Name == name })
	}
	if text == "base" || stored(text) {
		return text, nil
	}
	options.Platform = guestPlatform()
	key, local, err := rootfs.CacheKey(text, options)
	if errors.Is(err, fs.ErrNotExist) && protocol.CheckName("image", text) == nil {
		return "", fmt.Errorf("no image %q, and no such file; 'waxvm image ls' lists the images, and one in a registry needs a tag, as in %s:latest", text, text)
	} else if err != nil {
		return "", err
	}
	family := familyOf(text, local)
	name := family + key[:12]
	if stored(name) {
		return name, nil
	}
	var endTurn func()
	if err := v.waiting("waiting for another build of "+name, func() (err error) {
		endTurn, err = turnToBuild(ctx, name)
		return err
	}); err != nil {
		return "", err
	}
	defer endTurn()
	if all, err = store.List(); err != nil || stored(name) {
		return name, err
	}
	v.warn("building the image " + name)
	if _, err := buildInto(ctx, v, store, name, text, options); err != nil {
		return "", err
	}
	for _, older := range all {
		if strings.HasPrefix(older.Name, family) {
			_ = store.Remove(older.Name) // another waxvm may have
		}
	}
	return name, nil
}

var notInNames = regexp.MustCompile(`[^a-z0-9.]+`)

// familyOf returns how the names of the images that are built from a source start, however that changes.
func familyOf(source string, local bool) string {
	if path, err := filepath.Abs(source); err == nil && local {
		source = path
	}
	label := strings.TrimLeft(notInNames.ReplaceAllString(strings.ToLower(filepath.Base(source)), "-"), ".-")
	sum := sha256.Sum256([]byte(source))
	return strings.TrimLeft(fmt.Sprintf("%.32s-%x-", label, sum[:4]), "-")
}

// toolDisks is a flag that takes one IMAGE:PATH each time.
type toolDisks []host.ToolDisk

func (t *toolDisks) Type() string { return "tools" }

func (t *toolDisks) String() string {
	var pairs []string
	for _, tool := range *t {
		pairs = append(pairs, tool.Image+":"+tool.Path)
	}
	return strings.Join(pairs, ", ")
}

func (t *toolDisks) Set(text string) error {
	if text == none {
		*t = nil
		return nil
	}
	colon := strings.LastIndex(text, ":/") // a registry reference has colons too
	if colon < 1 {
		return errors.New("write IMAGE:PATH, with an absolute path, as in harness:/opt/harness")
	}
	*t = append(*t, host.ToolDisk{Image: text[:colon], Path: text[colon+1:]})
	return nil
}
