// Package ext4 writes read-only ext4 file systems in one pass.
//
// File contents go to the disk as they arrive, each in one run of blocks. The
// tree stays in memory, free to change, until Finish appends the directories
// and tables. The output is deterministic. The structures are
// those of Documentation/filesystems/ext4 in the Linux source.
package ext4

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
)

const (
	blockSize = 4096
	maxBlocks = 64 << 30 / blockSize
)

var (
	errTooLarge = errors.New("the disk would be larger than the limit of 64 GiB")

	le        = binary.LittleEndian
	zeroBlock [blockSize]byte
)

// A run is a range of consecutive blocks.
type run struct{ start, count uint32 }

// A Disk is the file that a Writer fills.
type Disk interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
}

// A Writer builds one file system. After an error it must not be used again.
type Writer struct {
	disk Disk
	tail *bufio.Writer // appends at block next
	next uint32
}

// NewWriter returns a Writer to disk, which must be empty.
func NewWriter(disk Disk) *Writer {
	w := &Writer{disk: disk, tail: bufio.NewWriterSize(nil, 1<<20)}
	w.appendAt(headBlocks)
	return w
}

func (w *Writer) appendAt(block uint32) {
	w.next = block
	w.tail.Reset(io.NewOffsetWriter(w.disk, int64(block)*blockSize))
}

// Flush writes all buffered content to the disk.
func (w *Writer) Flush() error { return w.tail.Flush() }

// Content returns a reader of n's content. It is valid after Flush and before Finish.
func (w *Writer) Content(n *Inode) *io.SectionReader {
	return io.NewSectionReader(w.disk, int64(n.content.start)*blockSize, n.size)
}

// WriteContent stores the next size bytes of r as the content of the regular file n.
func (w *Writer) WriteContent(n *Inode, r io.Reader, size int64) (err error) {
	n.size = size
	n.content, err = w.appendFrom(r, size)
	return err
}

func (w *Writer) append(b []byte) (run, error) {
	return w.appendFrom(bytes.NewReader(b), int64(len(b)))
}

// appendFrom copies size bytes to the end of the disk, padded to whole blocks.
func (w *Writer) appendFrom(r io.Reader, size int64) (run, error) {
	if size > int64(maxBlocks-w.next)*blockSize {
		return run{}, errTooLarge
	}
	if size == 0 {
		return run{}, nil
	}
	if _, err := io.CopyN(w.tail, r, size); err != nil {
		return run{}, err
	}
	added := run{w.next, uint32(ceilDiv(size, blockSize))}
	w.next += added.count
	_, err := w.tail.Write(zeroBlock[:int64(added.count)*blockSize-size])
	return added, err
}

// Finish completes the file system, with root as its top directory. Content
// that the tree no longer holds is left out. The disk ends with its last block.
func (w *Writer) Finish(ctx context.Context, root *Inode) error {
	inodes, err := number(root)
	if err != nil {
		return err
	}
	if err := w.compact(ctx, inodes); err != nil {
		return err
	}
	table := make([]byte, inodes[len(inodes)-1].number*inodeSize)
	for _, n := range inodes {
		if err := w.writeInode(n, table[(n.number-1)*inodeSize:][:inodeSize]); err != nil {
			return err
		}
	}
	return w.writeGroups(inodes, table)
}

func ceilDiv[T int | int64 | uint32](n, unit T) T { return (n + unit - 1) / unit }

// align4 rounds n up to the four-byte boundary on which records start.
func align4(n int) int { return (n + 3) &^ 3 }
