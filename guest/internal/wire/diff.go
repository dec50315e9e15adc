package wire

import (
	"encoding/binary"
	"strconv"
)

// A DiffRequest asks waxvm-layers to compare the tenant's root as it is in two snapshots.
//
// The program answers with a series of replies, each of which starts with one of the Diff constants. A Failure ends the
// series. Its Step is StepDirectory if Dir is in neither snapshot, StepPath if Dir is malformed, and StepLimit if a path is too long.
type DiffRequest struct {
	Old, New string // read-only snapshots, each with an overlay's upper and work directories
	Image    string // the overlay's lower layer
	Shared   uint64 // each inode that differs has been written after this generation, in one of the snapshots
	Dir      string // the absolute path, in the tenant's root, of what to compare
	Contents bool   // send the bytes of files too, and leave out all that is named .git
}

// These start the replies to a DiffRequest. Each is followed by one field.
const (
	DiffDir        = "dir"        // comes first: Dir, with its links followed
	DiffDifference = "difference" // a packed Difference
	DiffData       = "data"       // some of the bytes that follow a Difference
)

// MaxDiffPath is the most bytes that a path in a diff may have.
const MaxDiffPath = 4095

// Args returns the request as a program's arguments.
func (r DiffRequest) Args() []string {
	return []string{r.Old, r.New, r.Image, strconv.FormatUint(r.Shared, 10), r.Dir, strconv.FormatBool(r.Contents)}
}

// ParseDiffRequest undoes Args.
func ParseDiffRequest(args []string) (DiffRequest, error) {
	if len(args) != 6 {
		return DiffRequest{}, errMalformed
	}
	shared, err := strconv.ParseUint(args[3], 10, 64)
	return DiffRequest{Old: args[0], New: args[1], Image: args[2], Shared: shared, Dir: args[4], Contents: args[5] == "true"}, err
}

// A Difference is as in checkpoint.proto.
type Difference struct {
	Old, New                                         FileVersion
	ContentsDiffer, AttributesDiffer, ContentsFollow bool
}

// A FileVersion is as in checkpoint.proto. The zero FileVersion means that there is no file.
type FileVersion struct {
	Path, Target   string
	Mode, UID, GID uint32
	Size           int64
}

// Pack encodes a Difference as one field.
func (d Difference) Pack() string {
	return Pack([]string{
		d.Old.Path, d.Old.Target, d.Old.packNumbers(), d.New.Path, d.New.Target, d.New.packNumbers(),
		strconv.FormatBool(d.ContentsDiffer), strconv.FormatBool(d.AttributesDiffer), strconv.FormatBool(d.ContentsFollow),
	})
}

func (v FileVersion) packNumbers() string {
	packed := make([]byte, 0, 20)
	for _, number := range []uint32{v.Mode, v.UID, v.GID} {
		packed = binary.LittleEndian.AppendUint32(packed, number)
	}
	return string(binary.LittleEndian.AppendUint64(packed, uint64(v.Size)))
}

// UnpackDifference undoes Difference.Pack.
func UnpackDifference(packed string) (Difference, error) {
	fields, err := Unpack(packed)
	if err != nil || len(fields) != 9 || len(fields[2]) != 20 || len(fields[5]) != 20 {
		return Difference{}, errMalformed
	}
	return Difference{
		Old: unpackFileVersion(fields[:3]), New: unpackFileVersion(fields[3:6]),
		ContentsDiffer: fields[6] == "true", AttributesDiffer: fields[7] == "true", ContentsFollow: fields[8] == "true",
	}, nil
}

func unpackFileVersion(fields []string) FileVersion {
	le, numbers := binary.LittleEndian, []byte(fields[2])
	return FileVersion{
		Path: fields[0], Target: fields[1],
		Mode: le.Uint32(numbers), UID: le.Uint32(numbers[4:]), GID: le.Uint32(numbers[8:]), Size: int64(le.Uint64(numbers[12:])),
	}
}
