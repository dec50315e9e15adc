package imagebuild

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/images"
	"github.com/waxvm/waxvm/rootfs"
)

// A session can be given an image only by name, and then keeps it without the name. So the builder's image
// and the bases have a name only for a moment. The name has its date, in case the build is killed in that moment.
const temporaryPrefix = "build-tmp-"

var temporaryPattern = regexp.MustCompile(`^` + temporaryPrefix + `(\d{4}-\d\d-\d\d)-[a-z0-9]{12}$`)

func temporaryName() string {
	return fmt.Sprintf("%s%s-%.12s", temporaryPrefix, time.Now().UTC().Format(time.DateOnly), strings.ToLower(rand.Text()))
}

// removeStaleNames removes the temporary names from before yesterday. If it fails, a later build tries again.
func removeStaleNames(store *host.Images) {
	yesterday := time.Now().UTC().AddDate(0, 0, -1).Format(time.DateOnly)
	all, _ := store.List()
	for _, image := range all {
		if match := temporaryPattern.FindStringSubmatch(image.Name); match != nil && match[1] < yesterday {
			_ = store.Remove(image.Name)
		}
	}
}

// pull stores a registry's image under a temporary name.
func (b *build) pull(ctx context.Context, found *base) (host.Image, error) {
	b.log.printf("pulling %s", found.reference)
	return b.opts.Staging.store(ctx, b.host.Images(), temporaryName(), func(dst string) error {
		_, err := found.remote.Build(ctx, dst)
		return err
	})
}

// addStock gives a stock image a temporary name. If the host builds no stock images, this machine does.
func (b *build) addStock(ctx context.Context, recipe string) (host.Image, error) {
	if !images.IsPlainRecipe(recipe) {
		return host.Image{}, invalid("write stock:NAME, with no options; for other recipes, build an image under a name first, and give that name")
	}
	defer b.log.printIfSlow("waiting for %s, which takes some minutes the first time", recipe)()
	image, err := b.host.Images().AddStock(ctx, temporaryName(), recipe)
	if !errors.Is(err, fs.ErrInvalid) {
		return image, err
	}
	return b.opts.Staging.store(ctx, b.host.Images(), temporaryName(), func(dst string) error {
		_, err := rootfs.Build(ctx, dst, recipe, rootfs.Options{Platform: b.platform})
		return err
	})
}

// unname removes a temporary name. If that fails, removeStaleNames does it later.
func (b *build) unname(image host.Image) { _ = b.host.Images().Remove(image.Name) }
