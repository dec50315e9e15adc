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
	headSize     = 4 << 20
	tailSize     = 4 << 20
	bitmapOffset = headSize + tailSize
	slotSize     = 16 << 20
	slots        = 1 << 19

	// lowSpace is the free disk space below which output is not logged. The rest is left for the database.
	lowSpace = 16 << 20
)

// A Log stores the first 4 MiB (the head) and the last 4 MiB (the tail) of one call's output. It is not
// safe for concurrent use.
//
// The file named output is sparse, and has 2^19 slots of 16 MiB. A call's slot is its serial modulo 2^19. A
// slot holds the head, then the tail as a ring buffer, and then a bitmap. The bitmap has one bit for each
// of those bytes, which is set if the byte came from stderr.
type Log struct {
	store    *Store
	serial   uint64
	end      int64 // how much has been logged
	finished bool  // the call has ended, so the log can expire; guarded by store.expiry
	mixed    bool  // stderr has been logged, so the bitmap must be maintained
	stopped  bool  // logging has stopped for lack of disk space
}

// slotPosition returns where an offset of the output lies within a slot, and how many bytes are contiguous
// from there.
func slotPosition(offset int64) (at, run int64) {
	if offset < headSize {
		return offset, headSize - offset
	}
	at = (offset - headSize) % tailSize
	return headSize + at, tailSize - at
}

func slotOffset(serial uint64) int64 { return int64(serial%slots) * slotSize }

// Append logs output. If the disk is full, the log ends there, and later output reads as lost.
func (l *Log) Append(data []byte, stderr bool) {
	l.mixed = l.mixed || stderr
	for len(data) > 0 && !l.stopped {
		at, run := slotPosition(l.end)
		part := data[:min(run, int64(len(data)))]
		needsBlocks := l.end < bitmapOffset // after that, the tail reuses its blocks
		if needsBlocks && l.store.spaceIsLow() {
			l.stopped = true
			return
		}
		_, err := l.store.output.WriteAt(part, slotOffset(l.serial)+at)
		if err == nil && l.mixed {
			err = l.mark(at, len(part), stderr)
		}
		if err != nil {
			l.stopped = true
			l.end = min(l.end, headSize) // part of the tail may have been overwritten
			return
		}
		l.end += int64(len(part))
		data = data[len(part):]
	}
}

func (s *Store) spaceIsLow() bool {
	var disk unix.Statfs_t
	return unix.Fstatfs(int(s.output.Fd()), &disk) != nil || disk.Bfree*uint64(disk.Bsize) < lowSpace
}

// bitmap reads the part of the bitmap that covers n bytes from a position in the slot. The bit for the
// first byte is bit at%8 of the result.
func (l *Log) bitmap(at int64, n int) ([]byte, error) {
	bits := make([]byte, (int(at%8)+n+7)/8)
	_, err := l.store.output.ReadAt(bits, slotOffset(l.serial)+bitmapOffset+at/8)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return bits, err
}

// fill returns a byte of the bitmap whose eight bits all stand for the same stream.
func fill(stderr bool) byte {
	if stderr {
		return 0xff
	}
	return 0
}

// mark records which stream the n bytes at a position in the slot came from.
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
	_, err = l.store.output.WriteAt(bits, slotOffset(l.serial)+bitmapOffset+at/8)
	return err
}

// At returns the output at an offset, stopping at limit, which must be greater than the offset. The result
// is either bytes from one stream, or a count of lost bytes.
func (l *Log) At(offset, limit int64) (*pb.Output, error) {
	l.store.expiry.RLock()
	defer l.store.expiry.RUnlock()
	lostUntil := func(end int64) *pb.Output { return &pb.Output{Offset: offset, Lost: min(end, limit) - offset} }
	if l.finished {
		kept, err := l.store.hasOutput(l.serial)
		if err != nil {
			return nil, err
		}
		if !kept {
			return lostUntil(limit), nil
		}
	}
	switch {
	case offset >= l.end:
		return lostUntil(limit), nil
	case offset >= headSize && offset < l.end-tailSize:
		return lostUntil(l.end - tailSize), nil
	}
	at, run := slotPosition(offset)
	n := int(min(run, l.end-offset, limit-offset, protocol.MaxChunk))
	bits, err := l.bitmap(at, n)
	if err != nil {
		return nil, err
	}
	stderr, n := firstRun(bits, int(at%8), n)
	data := make([]byte, n)
	if _, err := l.store.output.ReadAt(data, slotOffset(l.serial)+at); err != nil {
		return nil, err
	}
	return &pb.Output{Offset: offset, Stderr: stderr, Data: data}, nil
}

// firstRun returns the value of the bit at first, and how many consecutive bits have that value, up to
// limit.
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
