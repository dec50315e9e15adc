//go:build linux

package setup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/assets"
)

// A tarball has one top-level directory, which is laid out like /usr/local.
const (
	assetDirectory = "lib/waxvm/"
	sumsName       = "SHA256SUMS" // in assetDirectory; the paths in it are relative to the top-level directory
)

// The limits of a tarball.
const (
	maxBytes   = 2 << 30 // packed or unpacked
	maxEntries = 1000
	maxSums    = 256 << 10
)

var errTooLarge = errors.New("it is larger than the limit of 2 GiB")

// A Tarball is what `make dist` makes.
type Tarball struct {
	Source   string                  // a path or a URL
	SHA256   string                  // the checksum of the whole file, in hex; optional
	Progress func(done, total int64) // may be nil; the total is 0 if unknown
}

// Install replaces the assets in dst with the tarball's. After an error, the old assets are unchanged.
func (t Tarball) Install(ctx context.Context, dst assets.Dir) error {
	want, err := hex.DecodeString(t.SHA256)
	if err != nil || len(want) != 0 && len(want) != sha256.Size {
		return fmt.Errorf("%.80q is not a SHA-256 checksum, which has 64 hex digits", t.SHA256)
	}
	return replace(dst, func(draft assets.Dir) error {
		file, err := t.open(ctx)
		if err != nil {
			return err
		}
		defer file.Close()
		whole := sha256.New()
		if err := unpack(io.TeeReader(file, whole), draft); err != nil {
			return explainUnpackError(err)
		}
		if got := whole.Sum(nil); len(want) > 0 && !bytes.Equal(got, want) {
			return fmt.Errorf("its SHA-256 is %x, not %x", got, want)
		}
		return nil
	})
}

func explainUnpackError(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return errors.New("it is truncated; get it again")
	case errors.Is(err, gzip.ErrHeader), errors.Is(err, tar.ErrHeader):
		return errors.New("it is not a .tar.gz file; name one that `make dist` made")
	case errors.Is(err, gzip.ErrChecksum):
		return errors.New("it is corrupt; get it again")
	}
	return err
}

// unpack reads a tarball to its end, and leaves its assets in dir.
func unpack(packed io.Reader, dir assets.Dir) error {
	unzipped, err := gzip.NewReader(&limitedReader{packed, maxBytes})
	if err != nil {
		return err
	}
	content := &limitedReader{unzipped, maxBytes}
	sums, err := extract(tar.NewReader(content), dir)
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	return verify(dir, sums)
}

// extract writes the assets to dir, and returns their checksums by name. It writes only to the known names
// of assets, so no path, link or mode in the archive has any effect.
func extract(archive *tar.Reader, dir assets.Dir) (map[string]string, error) {
	sums := map[string]string{}
	for range maxEntries + 1 {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return sums, nil
		} else if err != nil {
			return nil, err
		}
		_, inside, _ := strings.Cut(path.Clean(h.Name), "/")
		name, isAsset := strings.CutPrefix(inside, assetDirectory)
		switch {
		case h.Size > maxBytes:
			return nil, errTooLarge
		case !isAsset || name != sumsName && !slices.Contains(assetNames, name):
			continue
		case h.Typeflag != tar.TypeReg:
			return nil, fmt.Errorf("its %s is not a plain file", name)
		case sums[name] != "":
			return nil, fmt.Errorf("it has %s twice", name)
		case name == sumsName && h.Size > maxSums:
			return nil, fmt.Errorf("its %s is larger than the limit of 256 KiB", name)
		}
		if sums[name], err = write(dir, name, archive); err != nil {
			return nil, err
		}
		if name == assets.Label { // the label comes first, so a download for the wrong CPU ends early
			if err := checkLabel(dir); err != nil {
				return nil, err
			}
		}
	}
	return nil, fmt.Errorf("it has more than the limit of %d entries", maxEntries)
}

func write(dir assets.Dir, name string, content io.Reader) (sum string, err error) {
	mode := os.FileMode(0o644)
	if name == assets.Vsock {
		mode = 0o755
	}
	file, err := os.OpenFile(dir.Path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, hash), content)
	// Chmod overrides the umask, because a jailed VMM runs as another user and must read the file.
	return hex.EncodeToString(hash.Sum(nil)), errors.Join(err, file.Chmod(mode), file.Close())
}

func checkLabel(dir assets.Dir) error {
	switch arch := dir.Stamp().Arch; arch {
	case runtime.GOARCH:
		return nil
	case "":
		return fmt.Errorf("its %s%s is not a version and an architecture", assetDirectory, assets.Label)
	default:
		return fmt.Errorf("it is for %s, and this machine is %s; get the linux-%[2]s tarball", arch, runtime.GOARCH)
	}
}

// verify compares the assets' checksums with the tarball's own list, and then deletes the list.
func verify(dir assets.Dir, sums map[string]string) error {
	for _, name := range append([]string{sumsName}, assetNames...) {
		if sums[name] == "" {
			return fmt.Errorf("it has no %s%s; name a tarball that `make dist` made", assetDirectory, name)
		}
	}
	list, err := os.ReadFile(dir.Path(sumsName))
	if err != nil {
		return err
	}
	lines := strings.Split(string(list), "\n")
	for _, name := range assetNames {
		if !slices.Contains(lines, sums[name]+"  "+assetDirectory+name) {
			return fmt.Errorf("its %s doesn't match its %s; get it again", name, sumsName)
		}
	}
	return os.Remove(dir.Path(sumsName))
}

// A limitedReader is like io.LimitedReader, but returns errTooLarge at the limit instead of io.EOF.
type limitedReader struct {
	r    io.Reader
	left int64
}

func (l *limitedReader) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	l.left -= int64(n)
	if l.left < 0 {
		return 0, errTooLarge
	}
	return n, err
}
