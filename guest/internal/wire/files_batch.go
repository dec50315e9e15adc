package wire

import "encoding/binary"

// These are the kinds of a BatchStep.
const (
	BatchRead = iota + 1
	BatchReadLink
	BatchList
	BatchWrite
	BatchSymlink
	BatchMkdir
	BatchChmod
)

// A BatchStep is one operation of a batch. See file.proto for what its fields mean.
type BatchStep struct {
	Kind, Mode, Size int64
	Seconds, Nanos   int64
	Path, Data       []byte
}

// Append adds the encoding of s to piece.
func (s *BatchStep) Append(piece []byte) []byte {
	for _, number := range [...]int64{s.Kind, s.Mode, s.Size, s.Seconds, s.Nanos} {
		piece = binary.AppendVarint(piece, number)
	}
	return appendBytes(appendBytes(piece, s.Path), s.Data)
}

// CutBatchStep decodes the first step in piece. The step points into piece.
func CutBatchStep(piece []byte) (s BatchStep, rest []byte, err error) {
	d := decoder{rest: piece}
	s = BatchStep{d.number(), d.number(), d.number(), d.number(), d.number(), d.bytes(), d.bytes()}
	return s, d.rest, d.err
}

// A BatchResult is the answer to a BatchStep. See file.proto for what its fields mean.
type BatchResult struct {
	Done         bool
	ExistingMode int64
	Data         []byte // for BatchList, a FileInfo for each entry, joined by Pack
}

// Append adds the encoding of r to piece.
func (r *BatchResult) Append(piece []byte) []byte {
	var done int64
	if r.Done {
		done = 1
	}
	return appendBytes(binary.AppendVarint(binary.AppendVarint(piece, done), r.ExistingMode), r.Data)
}

// CutBatchResult decodes the first result in piece. The result points into piece.
func CutBatchResult(piece []byte) (r BatchResult, rest []byte, err error) {
	d := decoder{rest: piece}
	r = BatchResult{d.number() != 0, d.number(), d.bytes()}
	return r, d.rest, d.err
}

func appendBytes(piece, data []byte) []byte {
	return append(binary.AppendVarint(piece, int64(len(data))), data...)
}

// A decoder takes values from the front of a piece, without copying them. After an error, every value is zero.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() int64 {
	number, size := binary.Varint(d.rest)
	if size <= 0 {
		*d = decoder{err: errMalformed}
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

func (d *decoder) bytes() []byte {
	size := d.number()
	if size < 0 || size > int64(len(d.rest)) {
		*d = decoder{err: errMalformed}
		return nil
	}
	data := d.rest[:size:size]
	d.rest = d.rest[size:]
	return data
}
