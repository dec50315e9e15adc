//go:build linux

package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	"github.com/waxvm/waxvm/proto/errkind"
)

// An Entry describes a file in an archive. An empty Name marks the archive's end.
type Entry struct {
	Name string
	Size int64
}

// A Reader reads an archive, which may be untrusted. After its first error, every method returns that error.
type Reader struct {
	from       *bufio.Reader
	checkSpace func(needed int64) error
	sum        hash.Hash
	buffer     []byte
	entry      Entry
	err        error
}

// NewReader starts to read an archive. Before each write to a file, the Reader calls checkSpace with the number of
// bytes, and stops if that fails.
func NewReader(from io.Reader, checkSpace func(needed int64) error) *Reader {
	r := &Reader{from: bufio.NewReader(from), checkSpace: checkSpace, sum: sha256.New(), buffer: make([]byte, maxRun)}
	line, err := r.from.ReadSlice('\n')
	r.sum.Write(line)
	var found int
	switch _, mismatch := fmt.Sscanf(string(line), magic+"%d\n", &found); {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull):
		r.err = err
	case mismatch != nil || found < 1:
		r.err = errkind.Invalid.Errorf("this is not an export of a session; if it is compressed, unpack it first")
	case found > format:
		r.err = errkind.NewerFormat.Errorf("the export has format %d, and this waxvm reads up to %d; upgrade waxvm", found, format)
	}
	return r
}

func (r *Reader) fail(what string) {
	r.err = cmp.Or(r.err, errkind.Damaged.Errorf("the export %s; copy or export it again", what))
}

// read returns the next length bytes, which are valid until the next call. After an error they are zeros.
func (r *Reader) read(length int) []byte {
	data := r.buffer[:length]
	if r.err == nil {
		if _, err := io.ReadFull(r.from, data); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			r.fail("is cut short")
		} else {
			r.err = err
		}
	}
	if r.err != nil {
		clear(data)
	}
	r.sum.Write(data)
	return data
}

func (r *Reader) checkSum() {
	if want := r.sum.Sum(nil); !bytes.Equal(r.read(sha256.Size), want) {
		r.fail("fails its checksum")
	}
}

// Next moves to the next entry. The previous entry must have been extracted or skipped.
func (r *Reader) Next() (Entry, error) {
	nameLength := int(r.read(1)[0])
	r.entry = Entry{Name: string(r.read(nameLength))}
	if r.entry.Name == "" {
		r.checkSum()
		return r.entry, r.err
	}
	r.entry.Size = int64(le.Uint64(r.read(8)))
	if r.entry.Size < 0 {
		r.fail("is damaged")
	}
	return r.entry, r.err
}

// Extract writes the entry to a new file at path. If it fails, the caller must discard the file.
func (r *Reader) Extract(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// The size is set first, because XFS allocates ahead of a file that grows, which would fill the holes.
	if err := file.Truncate(r.entry.Size); err != nil {
		return err
	}
	return r.eachRun(func(offset int64, data []byte) error {
		err := r.checkSpace(int64(len(data)))
		if err == nil {
			_, err = file.WriteAt(data, offset)
		}
		return err
	})
}

// Skip passes over the entry.
func (r *Reader) Skip() error { return r.eachRun(func(int64, []byte) error { return nil }) }

func (r *Reader) eachRun(visit func(offset int64, data []byte) error) error {
	var end int64 // of the previous run
	for {
		length := int64(le.Uint32(r.read(4)))
		if length == 0 {
			r.checkSum()
			return r.err
		}
		offset := int64(le.Uint64(r.read(8)))
		if length > maxRun || offset < end || offset > r.entry.Size-length {
			r.fail("is damaged")
		} else if data := r.read(int(length)); r.err == nil {
			r.err = visit(offset, data)
			end = offset + length
		}
	}
}

// End returns an error unless the archive ends here, and nothing follows it.
func (r *Reader) End() error {
	if entry, _ := r.Next(); entry.Name != "" {
		r.fail("has more files than it should")
	}
	if r.err != nil {
		return r.err
	}
	if _, err := r.from.ReadByte(); err == nil {
		r.fail("has other bytes after its end")
	} else if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return r.err
}
