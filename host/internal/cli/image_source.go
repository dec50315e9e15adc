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
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
)

// resolveImage returns the name of a stored image for text, which is either such a name or a source.
// A source is built, unless the store already has a build of its current contents.
func resolveImage(ctx context.Context, log *stderrlog.Logger, store *host.Images, text string, options rootfs.Options) (string, error) {
	all, err := store.List()
	if err != nil {
		return "", err
	}
	if text == "base" || hasName(all, text) {
		return text, nil
	}
	if hostBuilds(text) {
		image, err := addStock(ctx, log, store, namePrefix(text, false)+"shared", text)
		return image.Name, err
	}
	if options.Platform, err = store.Platform(ctx); err != nil {
		return "", err
	}
	key, local, err := rootfs.CacheKey(text, options)
	if errors.Is(err, fs.ErrNotExist) && protocol.CheckName("image", text) == nil {
		return "", fmt.Errorf("no image %q, and no such file; 'waxvm image ls' lists the images, and one in a registry needs a tag, as in %s:latest", text, text)
	} else if err != nil {
		return "", err
	}
	return buildOnce(ctx, log, store, namePrefix(text, local), key, func(name string) (host.Image, error) {
		return buildInto(ctx, log, store, name, text, options)
	})
}

func hasName(images []host.Image, name string) bool {
	return slices.ContainsFunc(images, func(image host.Image) bool { return image.Name == name })
}

// buildOnce returns the name of the image of one version of a source. Unless the store has that name,
// it calls build, and then removes the names of the source's other versions.
func buildOnce(
	ctx context.Context, log *stderrlog.Logger, store *host.Images, prefix, version string, build func(name string) (host.Image, error),
) (string, error) {
	name := prefix + version[:12]
	all, err := store.List()
	if err != nil || hasName(all, name) {
		return name, err
	}
	var unlock func()
	if err := log.WithStatus("waiting for another build of "+name, func() (err error) {
		unlock, err = lockBuild(ctx, name)
		return err
	}); err != nil {
		return "", err
	}
	defer unlock()
	all, err = store.List() // another process may have built the image during the wait
	if err != nil || hasName(all, name) {
		return name, err
	}
	log.Warnf("building the image %s", name)
	if _, err := build(name); err != nil {
		return "", err
	}
	for _, older := range all {
		if strings.HasPrefix(older.Name, prefix) {
			_ = store.Remove(older.Name) // another process may have removed it first
		}
	}
	return name, nil
}

// hostBuilds reports whether a source is a stock image that the host builds and shares, so that this machine need not.
func hostBuilds(source string) bool {
	return !usesStateDir() && strings.HasPrefix(source, "stock:") && !strings.Contains(source, ",")
}

func addStock(ctx context.Context, log *stderrlog.Logger, store *host.Images, name, recipe string) (image host.Image, err error) {
	err = log.WithStatus("waiting for the host's build of "+recipe, func() error {
		image, err = store.AddStock(ctx, name, recipe)
		return err
	})
	return image, err
}

var notInNames = regexp.MustCompile(`[^a-z0-9.]+`)

// namePrefix returns the prefix that the names of all builds of a source share, whatever its contents were at the time.
func namePrefix(source string, local bool) string {
	if path, err := filepath.Abs(source); err == nil && local {
		source = path
	}
	label := strings.TrimLeft(notInNames.ReplaceAllString(strings.ToLower(filepath.Base(source)), "-"), ".-")
	sum := sha256.Sum256([]byte(source))
	return strings.TrimLeft(fmt.Sprintf("%.32s-%x-", label, sum[:4]), "-")
}
