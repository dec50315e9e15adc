// Package trailer reads and writes the trailer that makes an ext4 disk an image.
// Package imagefile documents its layout.
package trailer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	version    = 1
	magic      = "waxvmimg"
	footerSize = 4 + 4 + 8 + sha256.Size // the fields after the padding
	blockSize  = 4096
	maxConfig  = 1 << 20
)

// ErrNotImage means that a file is not an image at all, as opposed to a damaged image.
var ErrNotImage = errors.New("not a waxvm image")

var (
	le = binary.LittleEndian

	errDamaged = errors.New("its trailer is corrupt; copy or build it again")
)

// A Summary identifies an image file.
type Summary struct {
	Digest string // "sha256:" and 64 hex digits
	Size   int64  // of the whole file, in bytes
}

// Append makes disk an image, with config as its JSON configuration. The file must hold exactly one
// ext4 file system, and be open for reading and writing.
func Append(ctx context.Context, disk *os.File, config any) (Summary, error) {
	trailer, err := encode(config)
	if err != nil {
		return Summary{}, err
	}
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return Summary{}, err
	}
	if size != diskSize(disk) || size%blockSize != 0 {
		return Summary{}, errors.New("the file is not exactly one ext4 disk of 4096-byte blocks")
	}
	if _, err := disk.Write(trailer); err != nil {
		return Summary{}, err
	}
	size += int64(len(trailer))
	sum, err := hashFile(ctx, disk, size)
	if err != nil {
		return Summary{}, err
	}
	if _, err := disk.Write(sum); err != nil {
		return Summary{}, err
	}
	return Summary{Digest: digest(sum), Size: size + sha256.Size}, nil
}

// Read reads an image's trailer, and decodes its configuration into config. It does not check the digest.
func Read(f *os.File, config any) (Summary, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return Summary{}, err
	}
	var footer [footerSize]byte
	if size >= footerSize {
		if _, err := f.ReadAt(footer[:], size-footerSize); err != nil {
			return Summary{}, err
		}
	}
	disk := diskSize(f)
	configSize := int64(le.Uint32(footer[0:]))
	format := le.Uint32(footer[4:])
	hasTrailer := string(footer[8:16]) == magic
	switch {
	case !hasTrailer && disk == 0:
		return Summary{}, fmt.Errorf("%w; make one from it with `waxvm image build`", ErrNotImage)
	case !hasTrailer && disk == size:
		return Summary{}, fmt.Errorf("%w but a bare ext4 disk; give `waxvm image build` a directory or tar of its files", ErrNotImage)
	case !hasTrailer:
		return Summary{}, errors.New("it is truncated, and has no trailer; copy or build it again")
	case format > version:
		return Summary{}, fmt.Errorf("its format %d is newer than this waxvm's %d; upgrade waxvm", format, version)
	case format != version, configSize > maxConfig, disk == 0, disk+paddedSize(configSize) != size:
		return Summary{}, errDamaged
	}
	text := make([]byte, configSize)
	if _, err := f.ReadAt(text, disk); err != nil {
		return Summary{}, err
	}
	if json.Unmarshal(text, config) != nil {
		return Summary{}, errDamaged
	}
	return Summary{Digest: digest(footer[16:]), Size: size}, nil
}

// Verify hashes an image, and fails unless it has the digest that Read reported.
func Verify(ctx context.Context, f *os.File, claimed Summary) error {
	sum, err := hashFile(ctx, f, claimed.Size-sha256.Size)
	if err == nil && digest(sum) != claimed.Digest {
		return fmt.Errorf("it is corrupt: its digest is %s, not %s; copy or build it again", digest(sum), claimed.Digest)
	}
	return err
}

// paddedSize returns the size of a trailer whose configuration has configSize bytes.
func paddedSize(configSize int64) int64 {
	return (configSize + footerSize + blockSize - 1) / blockSize * blockSize
}

// encode returns a trailer without its digest.
func encode(config any) ([]byte, error) {
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfig {
		return nil, errors.New("the configuration is larger than the limit of 1 MiB")
	}
	zeros := make([]byte, paddedSize(int64(len(text)))-footerSize-int64(len(text)))
	b := le.AppendUint32(slices.Concat(text, zeros), uint32(len(text)))
	b = le.AppendUint32(b, version)
	return append(b, magic...), nil
}

// diskSize returns the size of the ext4 file system that f starts with, or 0 if there is none.
func diskSize(f io.ReaderAt) int64 {
	var super [0x3a]byte
	if _, err := f.ReadAt(super[:], 1024); err != nil {
		return 0
	}
	blocks, logBlockSize := le.Uint32(super[0x04:]), le.Uint32(super[0x18:])
	if le.Uint16(super[0x38:]) != 0xef53 || logBlockSize > 6 {
		return 0
	}
	return int64(blocks) << (10 + logBlockSize)
}

// hashFile returns the SHA-256 of f's first size bytes.
func hashFile(ctx context.Context, f *os.File, size int64) ([]byte, error) {
	hash, buffer := sha256.New(), make([]byte, 256<<10)
	for at := int64(0); at < size; at += int64(len(buffer)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		part := buffer[:min(int64(len(buffer)), size-at)]
		if _, err := f.ReadAt(part, at); err != nil {
			return nil, err
		}
		hash.Write(part)
	}
	return hash.Sum(nil), nil
}

func digest(sum []byte) string { return fmt.Sprintf("sha256:%x", sum) }
