package rootfs

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A kind is a sort of source. Its value goes into the names of cached images, so it must not change.
type kind string

const (
	kindDirectory kind = "folder"     // a tree of files, or an OCI layout
	kindArchive   kind = "archive"    // a tar of files, of an OCI layout, or from docker save; it may be compressed
	kindImage     kind = "image file" // what Build makes
	kindRegistry  kind = "registry"   // a reference such as debian:13
	kindStock     kind = "stock"      // a recipe such as stock:base
)

// An origin is a parsed source string.
type origin struct {
	kind      kind
	name, tag string // the tag picks an image within a directory or archive
}

var (
	// archiveName and pathName match strings that are certainly paths, and so are never looked up in a registry.
	archiveName = regexp.MustCompile(`^[^:@]*\.(tar|tgz|txz|gz|xz|zst|img|ext4)$`)
	pathName    = regexp.MustCompile(`^[./~]|/$|\\|^[A-Za-z]:/`)

	// pathAndTag splits PATH:TAG at the first colon, other than that of a drive on Windows.
	pathAndTag = regexp.MustCompile(`(?s)^((?:[A-Za-z]:[/\\])?[^:]*):?(.*)`)
)

// classify parses a source string. An existing path takes precedence. Next come "stock:NAME" and a registry
// reference, which needs a slash or a tag. For any other string, the error matches fs.ErrNotExist.
func classify(source string) (origin, error) {
	stat, err := os.Stat(source)
	if err == nil {
		return origin{kind: kindOfPath(source, stat), name: source}, nil
	}
	// PATH:TAG needs an obvious path or a layout. Otherwise a local file named debian would hide debian:13.
	parts := pathAndTag.FindStringSubmatch(source)
	if path, tag := parts[1], parts[2]; tag != "" && (looksLikePath(path) || isLayout(path)) {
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

// kindOfPath returns the kind of an existing path. A damaged image or a bare disk counts as an image, so that
// Build can say what is wrong with it.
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

// startsWithDisk reports whether a file has ext4's magic number. It also requires a zero first byte, which rules
// out a tar.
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
