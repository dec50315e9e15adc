//go:build linux

package records

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const (
	headSize = 4 << 20
	tailSize = 4 << 20
	bitmapAt = headSize + tailSize
	slotSize = 16 << 20
	slots    = 1 << 19

	// lowSpace is the end of the disk's reserve, which output leaves to the database.
	lowSpace = 16 << 20
)

// A Log is the first and last 4 MiB of one call's output. It is not safe for concurrent use.
//
// The file "output" is sparse, with a slot of 16 MiB for each serial, modulo 2^19. A slot has the
// head, then the tail as a ring, and then one bit for each of those bytes, set if it is stderr's.
type Log struct {
	store    *Store
	serial   uint64
	end      int64 // how much has been logged
	finished bool  // so it can expire; under store.expiry
	mixed    bool  // some bit is set
	stopped  bool  // for want of space
}

// place returns where an offset lies in a slot, and how many bytes follow it there without a jump.
func place(offset int64) (at, run int64) {
	if offset < headSize {
		return offset, headSize - offset
	}
	at = (offset - headSize) % tailSize
	return headSize + at, tailSize - at
}

func slotAt(serial uint64) int64 { return int64(serial%slots) * slotSize }

// Append logs output. If the disk has no room, the log ends there, and the rest reads as lost.
func (l *Log) Append(data []byte, stderr bool) {
	l.mixed = l.mixed || stderr
	for len(data) > 0 && !l.stopped {
		at, run := place(l.end)
		part := data[:min(run, int64(len(data)))]
		if l.stopped = l.end < bitmapAt && l.store.spaceIsLow(); l.stopped {
			return
		}
		_, err := l.store.output.WriteAt(part, slotAt(l.serial)+at)
		if err == nil && l.mixed {
			err = l.mark(at, len(part), stderr)
		}
		if l.stopped = err != nil; l.stopped {
			l.end = min(l.end, headSize) // part of the tail may have been overwritten
			return
		}
		l.end, data = l.end+int64(len(part)), data[len(part):]
	}
}

func (s *Store) spaceIsLow() bool {
	var disk unix.Statfs_t
	return unix.Fstatfs(int(s.output.Fd()), &disk) != nil || disk.Bfree*uint64(disk.Bsize) < lowSpace
}

// bitmap returns the bytes that hold the bits for n bytes from a place. The first of those is bit at%8.
func (l *Log) bitmap(at int64, n int) ([]byte, error) {
	bits := make([]byte, (int(at%8)+n+7)/8)
	_, err := l.store.output.ReadAt(bits, slotAt(l.serial)+bitmapAt+at/8)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return bits, err
}

func fill(stderr bool) byte {
	if stderr {
		return 0xff
	}
	return 0
}

func (l *Log) mark(at int64, n int, stderr bool) error {
	bits, err := l.bitmap(at, n)
	if err != nil {
		return err
	}
	for bit, end := int(at%8), int(at%8)+n; bit < end; {
		width := min(8-bit%8, end-bit)
		mask := byte(1<<width-1) << (bit % 8)
		bits[bit/8] = bits[bit/8]&^mask | fill(stderr)&mask
		bit += width
	}
	_, err = l.store.output.WriteAt(bits, slotAt(l.serial)+bitmapAt+at/8)
	return err
}

// At returns output from an offset up to at most limit, which is greater: either bytes of one stream,
// or how many are lost.
func (l *Log) At(offset, limit int64) (*pb.Output, error) {
	l.store.expiry.RLock()
	defer l.store.expiry.RUnlock()
	lostUntil := func(end int64) *pb.Output { return &pb.Output{Offset: offset, Lost: min(end, limit) - offset} }
	if l.finished {
		if kept, err := l.store.keeps(l.serial); err != nil {
			return nil, err
		} else if !kept {
			return lostUntil(limit), nil
		}
	}
	switch {
	case offset >= l.end:
		return lostUntil(limit), nil
	case offset >= headSize && offset < l.end-tailSize:
		return lostUntil(l.end - tailSize), nil
	}
	at, run := place(offset)
	n := int(min(run, l.end-offset, limit-offset, protocol.MaxChunk))
	bits, err := l.bitmap(at, n)
	if err != nil {
		return nil, err
	}
	stderr, n := firstRun(bits, int(at%8), n)
	data := make([]byte, n)
	if _, err := l.store.output.ReadAt(data, slotAt(l.serial)+at); err != nil {
		return nil, err
	}
	return &pb.Output{Offset: offset, Stderr: stderr, Data: data}, nil
}

// firstRun returns the value of a bit, and how many from there have that value, up to limit.
func firstRun(bits []byte, first, limit int) (set bool, n int) {
	isSet := func(bit int) bool { return bits[bit/8]>>(bit%8)&1 == 1 }
	set = isSet(first)
	for n < limit && isSet(first+n) == set {
		if bits[(first+n)/8] == fill(set) {
			n += 8 - (first+n)%8
		} else {
			n++
		}
	}
	return set, min(n, limit)
}
