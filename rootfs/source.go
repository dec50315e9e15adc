package rootfs

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A Source says what a source string stands for.
type Source struct {
	// Local means that it is a file or directory of this machine's, and not a registry reference or a recipe.
	Local bool
	// ID is 64 hex digits under which to remember the built image. It changes
	// with the platform, with a recipe, and when a file of the source does. It
	// does not change when a registry's tag moves.
	ID string
}

// builderVersion is part of every ID. Raise it when the same source comes to give another image.
const builderVersion = 1

// Identify tells what Build would take source for, without reading contents or
// using the network. An existing path wins; then come "stock:NAME" and a
// registry reference, which needs a slash or a tag. For any other string the
// error matches fs.ErrNotExist.
func Identify(source string, opts Options) (Source, error) {
	from, err := classify(source)
	if err != nil {
		return Source{}, err
	}
	platform, err := parsePlatform(opts.Platform)
	if err != nil {
		return Source{}, err
	}
	id := sha256.New()
	fmt.Fprintln(id, builderVersion, from.kind, platform, from.tag)
	var local bool
	switch from.kind {
	case kindDirectory, kindArchive, kindImage:
		local, err = true, describeFiles(id, from.name)
	case kindStock:
		err = describeRecipe(id, source)
	case kindRegistry:
		fmt.Fprintln(id, source)
	}
	if err != nil {
		return Source{}, err
	}
	return Source{local, fmt.Sprintf("%x", id.Sum(nil))}, nil
}

// A kind is a sort of source.
type kind string

const (
	kindDirectory kind = "directory"  // a tree of files, or an OCI layout
	kindArchive   kind = "archive"    // a tar of either, or one from docker save; it may be compressed
	kindImage     kind = "image file" // what Build makes
	kindRegistry  kind = "registry"   // a reference such as debian:13
	kindStock     kind = "stock"      // a recipe such as stock:base
)

// An origin is a source string, taken apart.
type origin struct {
	kind      kind
	name, tag string // the tag picks an image within a directory or archive
}

var (
	// archiveName and pathName match what is surely a path, and so is not worth asking a registry about.
	archiveName = regexp.MustCompile(`^[^:@]*\.(tar|tgz|txz|gz|xz|zst|img|ext4)$`)
	pathName    = regexp.MustCompile(`^[./~]|/$`)
)

func classify(source string) (origin, error) {
	stat, err := os.Stat(source)
	if err == nil {
		return origin{kind: kindOfPath(source, stat), name: source}, nil
	}
	// In debian:13, a directory or program that happens to be called debian is not meant.
	if path, tag, _ := strings.Cut(source, ":"); tag != "" && (looksLikePath(path) || isLayout(path)) {
		if stat, err = os.Stat(path); err != nil {
			return origin{}, err
		}
		if found := kindOfPath(path, stat); found != kindImage {
			return origin{found, path, tag}, nil
		}
		return origin{}, fmt.Errorf("%.256q is an image file, which has no tags", path)
	}
	switch {
	case strings.HasPrefix(source, stockPrefix):
		return origin{kind: kindStock, name: source}, nil
	case looksLikePath(source):
		return origin{}, err
	case strings.ContainsAny(source, "/:"):
		return origin{kind: kindRegistry, name: source}, nil
	}
	return origin{}, unknownSource(source)
}

func looksLikePath(s string) bool { return pathName.MatchString(s) || archiveName.MatchString(s) }

func isLayout(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "oci-layout"))
	return err == nil && dir != ""
}

// kindOfPath counts a damaged image or a bare disk as an image, so that Build says what is wrong with it.
func kindOfPath(path string, stat fs.FileInfo) kind {
	switch {
	case stat.IsDir():
		return kindDirectory
	case stat.Mode().IsRegular() && startsWithDisk(path):
		return kindImage
	default:
		return kindArchive
	}
}

// startsWithDisk looks for ext4's magic number, after the zeros that no tar starts with.
func startsWithDisk(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var head [1082]byte
	_, err = io.ReadFull(f, head[:])
	return err == nil && head[0] == 0 && string(head[1080:]) == "\x53\xef"
}

type unknownSource string

func (s unknownSource) Error() string {
	return fmt.Sprintf("%.256q is no file or directory, and a registry reference needs a slash or a tag, as in %.256q", string(s), string(s)+":latest")
}

func (unknownSource) Is(target error) bool { return target == fs.ErrNotExist }

// describeFiles writes what changes whenever anything at or under root does.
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
