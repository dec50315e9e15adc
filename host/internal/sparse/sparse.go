//go:build linux

// Package sparse reads and copies files that are mostly holes. The time and disk space that this takes
// depend on a file's data, not on its size.
package sparse

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	pageSize  = 4096
	pieceSize = 256 * pageSize
)

var zeroPage [pageSize]byte

// Extents calls visit with the bounds of each part of a file that is not a hole, in order. The bounds are rounded
// out to whole pages.
func Extents(file *os.File, visit func(start, end int64) error) error {
	var end int64
	for {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		end += -end & (pageSize - 1) // a file system's blocks may be smaller than pages
		if err := visit(start-start%pageSize, end); err != nil {
			return err
		}
	}
}

// An ExtentFunc chooses the parts of a file to read, and calls visit with each as [Extents] does.
type ExtentFunc func(file *os.File, visit func(start, end int64) error) error

// Walk calls visit with each run of pages that lie in the extents and are not all zeros. It goes in order, and
// passes up to 1 MiB at a time. The data is valid only until visit returns.
func Walk(ctx context.Context, file *os.File, extents ExtentFunc, visit func(offset int64, data []byte) error) error {
	return readPieces(ctx, file, extents, func(offset int64, piece []byte) error {
		return visitRuns(offset, piece, func(int) []byte { return zeroPage[:] }, visit)
	})
}

// Update makes dst equal to src within the extents, and writes only the pages that differ. The files must have the same size.
func Update(ctx context.Context, dst, src *os.File, extents ExtentFunc) error {
	old := make([]byte, pieceSize)
	return readPieces(ctx, src, extents, func(offset int64, piece []byte) error {
		if _, err := dst.ReadAt(old[:len(piece)], offset); err != nil {
			return err
		}
		return visitRuns(offset, piece, func(at int) []byte { return old[at:] }, func(offset int64, data []byte) error {
			_, err := dst.WriteAt(data, offset)
			return err
		})
	})
}

func readPieces(ctx context.Context, file *os.File, extents ExtentFunc, visit func(offset int64, piece []byte) error) error {
	piece := make([]byte, pieceSize)
	return extents(file, func(offset, end int64) error {
		for ; offset < end; offset += pieceSize {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			n, err := file.ReadAt(piece[:min(pieceSize, end-offset)], offset)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			if err := visit(offset, piece[:n]); err != nil {
				return err
			}
		}
		return nil
	})
}

// visitRuns calls visit with each run of a piece's pages that differ from what otherAt returns for their place in the piece.
func visitRuns(offset int64, piece []byte, otherAt func(int) []byte, visit func(int64, []byte) error) error {
	isSame := func(at int) bool { return bytes.HasPrefix(otherAt(at), piece[at:min(at+pageSize, len(piece))]) }
	for start := 0; start < len(piece); start += pageSize {
		end := start
		for end < len(piece) && !isSame(end) {
			end = min(end+pageSize, len(piece))
		}
		if end > start {
			if err := visit(offset+int64(start), piece[start:end]); err != nil {
				return err
			}
		}
		start = end
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Transfer copies src to dst, which must hold only zeros, and returns a checksum of the contents. If dst is nil,
// it only computes the checksum. The checksum is the CRC-32C of the offset and data of each page that is not all
// zeros, followed by the file's size. It therefore doesn't depend on where the holes are.
func Transfer(ctx context.Context, dst, src *os.File) (uint32, error) {
	info, err := src.Stat()
	if err != nil {
		return 0, err
	}
	// The size is set first, because XFS allocates ahead of a file that grows, which would fill the holes.
	if dst != nil {
		if err := dst.Truncate(info.Size()); err != nil {
			return 0, err
		}
	}
	sum := crc32.New(castagnoli)
	number := make([]byte, 8)
	addNumber := func(n int64) { sum.Write(binary.LittleEndian.AppendUint64(number[:0], uint64(n))) }
	err = Walk(ctx, src, Extents, func(offset int64, data []byte) (err error) {
		for at := 0; at < len(data); at += pageSize {
			addNumber(offset + int64(at))
			sum.Write(data[at:min(at+pageSize, len(data))])
		}
		if dst != nil {
			_, err = dst.WriteAt(data, offset)
		}
		return err
	})
	addNumber(info.Size())
	return sum.Sum32(), err
}

// Allocated returns how much disk space the file at path uses, or zero if it can't be examined.
func Allocated(path string) int64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Blocks * 512
}
