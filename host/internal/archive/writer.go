//go:build linux

// Package archive reads and writes a stream of sparse files with checksums. Its numbers are little-endian:
//
//	"waxvm export 1\n"
//	for each file:
//	    the length of its name (1 byte), its name, and its size (8 bytes)
//	    for each run of its data, in order: a length (4 bytes, 1 to 2^20), an offset (8 bytes), and the data
//	    a length of zero, and the SHA-256 of all the stream so far
//	an empty name, and the SHA-256 again
package archive

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"
	"os"

	"github.com/waxvm/waxvm/host/internal/sparse"
)

const (
	magic  = "waxvm export "
	format = 1
	maxRun = 1 << 20
)

var le = binary.LittleEndian

// A Writer writes an archive. After its first error it writes nothing more, and Close returns that error.
type Writer struct {
	to  io.Writer
	sum hash.Hash
	err error
}

// NewWriter starts an archive.
func NewWriter(to io.Writer) *Writer {
	w := &Writer{to: to, sum: sha256.New()}
	w.write(fmt.Appendf(nil, "%s%d\n", magic, format))
	return w
}

func (w *Writer) write(data []byte) {
	if w.err == nil {
		w.sum.Write(data)
		_, w.err = w.to.Write(data)
	}
}

// Add writes a file under a name of 1 to 255 bytes. What lies outside the extents reads back as zeros.
func (w *Writer) Add(ctx context.Context, name string, file *os.File, extents sparse.ExtentFunc) {
	if w.err == nil {
		w.err = w.add(ctx, name, file, extents)
	}
}

func (w *Writer) add(ctx context.Context, name string, file *os.File, extents sparse.ExtentFunc) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	w.write(le.AppendUint64(append([]byte{byte(len(name))}, name...), uint64(info.Size())))
	if err := sparse.Walk(ctx, file, extents, func(offset int64, data []byte) error {
		w.write(le.AppendUint64(le.AppendUint32(nil, uint32(len(data))), uint64(offset)))
		w.write(data)
		return w.err
	}); err != nil {
		return err
	}
	w.write(le.AppendUint32(nil, 0))
	w.write(w.sum.Sum(nil))
	return w.err
}

// Close ends the archive, and returns the first error. It does not close the underlying writer.
func (w *Writer) Close() error {
	w.write([]byte{0})
	w.write(w.sum.Sum(nil))
	return w.err
}
