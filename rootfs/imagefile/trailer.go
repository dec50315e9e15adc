package imagefile

import (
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
	footerSize = 4 + 4 + 8 + sha256.Size // what follows the zeros
	blockSize  = 4096
	maxConfig  = 1 << 20
)

var (
	le = binary.LittleEndian

	errDamaged = errors.New("its trailer is corrupt; copy or build it again")
)

func trailerSize(configSize int64) int64 {
	return (configSize + footerSize + blockSize - 1) / blockSize * blockSize
}

// encodeTrailer returns all of a trailer but the digest.
func encodeTrailer(config Config) ([]byte, error) {
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfig {
		return nil, errors.New("the configuration is larger than the limit of 1 MiB")
	}
	zeros := make([]byte, trailerSize(int64(len(text)))-footerSize-int64(len(text)))
	b := le.AppendUint32(slices.Concat(text, zeros), uint32(len(text)))
	b = le.AppendUint32(b, version)
	return append(b, magic...), nil
}

func readTrailer(f *os.File) (Info, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return Info{}, err
	}
	var footer [footerSize]byte
	if size >= footerSize {
		if _, err := f.ReadAt(footer[:], size-footerSize); err != nil {
			return Info{}, err
		}
	}
	disk, configSize := diskSize(f), int64(le.Uint32(footer[0:]))
	switch sealed, v := string(footer[8:16]) == magic, le.Uint32(footer[4:]); {
	case !sealed && disk == 0:
		return Info{}, fmt.Errorf("%w; make one from it with `waxvm image build`", ErrNotImage)
	case !sealed && disk == size:
		return Info{}, fmt.Errorf("%w but a bare ext4 disk; give `waxvm image build` a directory or tar of its files", ErrNotImage)
	case !sealed:
		return Info{}, errors.New("it is truncated, for it ends without a trailer; copy or build it again")
	case v > version:
		return Info{}, fmt.Errorf("its format %d is newer than this waxvm's %d; upgrade waxvm", v, version)
	case v != version, configSize > maxConfig, disk == 0, disk+trailerSize(configSize) != size:
		return Info{}, errDamaged
	}
	text := make([]byte, configSize)
	if _, err := f.ReadAt(text, disk); err != nil {
		return Info{}, err
	}
	info := Info{Digest: digest(footer[16:]), Size: size}
	if json.Unmarshal(text, &info.Config) != nil {
		return Info{}, errDamaged
	}
	return info, nil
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
