package rootfs

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// builderVersion is part of every cache key. Raise it when a change makes the same source give a different image.
const builderVersion = 2

// CacheKey is for the waxvm command, which keeps the images that it builds on demand. It is not a stable API.
//
// The key is 64 hex digits. It changes with the platform, with a stock recipe, and with any file of the source.
// It does not change when a registry's tag moves, because CacheKey neither uses the network nor reads a source's
// contents. local reports whether source is a file or directory. If Build would not recognize source, the error
// matches fs.ErrNotExist.
func CacheKey(source string, opts Options) (key string, local bool, err error) {
	from, err := classify(source)
	if err != nil {
		return "", false, err
	}
	platform, err := parsePlatform(opts.Platform)
	if err != nil {
		return "", false, err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, builderVersion, from.kind, platform, from.tag)
	switch from.kind {
	case kindDirectory, kindArchive, kindImage:
		local = true
		err = describeFiles(hash, from.name)
	case kindStock:
		err = describeRecipe(hash, source)
	case kindRegistry:
		fmt.Fprintln(hash, source)
	}
	if err != nil {
		return "", false, err
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), local, nil
}

// describeFiles writes a description of root that changes whenever root or anything under it changes.
func describeFiles(w io.Writer, root string) error {
	stat, err := os.Stat(root)
	if err != nil {
		return err
	}
	describeFile(w, "", stat)
	if !stat.Mode().IsRegular() && !stat.IsDir() { // a pipe gives other bytes each time
		fmt.Fprintln(w, rand.Text())
	}
	if !stat.IsDir() {
		return nil
	}
	return walkDirectory(root, func(_, name string, info fs.FileInfo) error {
		describeFile(w, name, info)
		return nil
	})
}
