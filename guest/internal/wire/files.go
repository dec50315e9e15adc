package wire

import (
	"encoding/binary"
	"io"
	"strconv"
	"strings"
)

// RequestFiles asks a helper to serve FileRequests, one at a time. The second field is the user to act as.
// The third is the directory that relative paths start from, and the fourth is who owns that directory if it
// has to be created. The fifth is "true" if the helper is to keep root's capabilities.
const RequestFiles = "files"

// These limit the bytes in one piece of a file that is being read or written.
const (
	MaxRead  = 256 << 10
	MaxWrite = 1 << 20
)

// These are the operations of a FileRequest. Each ends with one OK or Failure.
const (
	FilePing     = "ping"     // fails if the user's IDs have changed since the helper started
	FileStat     = "stat"     // the OK has a FileInfo
	FileReadLink = "readlink" // the OK has the target
	FileList     = "list"     // each OK has a page of FileInfos, and the final OK has none
	FileRead     = "read"     // first an OK with a FileInfo, then data from the helper
	FileWrite    = "write"    // first an OK that says whether the write is in place, then data from the init
	FileWatch    = "watch"    // first an empty OK once the watch is in place, then OKs with FileEvents until a Failure
	FileStatFS   = "statfs"   // the OK has a DiskSpace
	FileUser     = "user"     // the OK has a User
	FileBatch    = "batch"    // data from the init, with BatchSteps; the helper answers each piece with a piece of BatchResults

	FileMkdir          = "mkdir"
	FileMkdirAll       = "mkdir-all"
	FileSymlink        = "symlink"
	FileReplaceSymlink = "replace-symlink"
	FileRename         = "rename"
	FileRemove         = "remove"
	FileRemoveAll      = "remove-all"
	FileChmod          = "chmod"
	FileSync           = "sync"
	FileSetXattr       = "set-xattr"
	FileRemoveXattr    = "remove-xattr"
)

// These are the flags of a FileRequest.
const (
	NoFollow = 1 << iota
	Readable
	NoSync
	SetTime
	Sparse
	NoUmask
	Details // each FileInfo is followed by a field with FileDetails
	Recursive
)

// A FileRequest is one operation. See file.proto for what its fields mean.
type FileRequest struct {
	Op, Path, Other string
	Attr, Value     string // an extended attribute
	Flags, Mode     int64
	Offset, Length  int64
	Seconds, Nanos  int64
}

func (r *FileRequest) numbers() []*int64 {
	return []*int64{&r.Flags, &r.Mode, &r.Offset, &r.Length, &r.Seconds, &r.Nanos}
}

// Has reports whether a flag is set.
func (r *FileRequest) Has(flag int64) bool { return r.Flags&flag != 0 }

// StartAt resolves the request's relative paths against dir.
func (r *FileRequest) StartAt(dir string) {
	paths := []*string{&r.Path}
	if r.Op == FileRename {
		paths = append(paths, &r.Other)
	}
	for _, path := range paths {
		if *path != "" && (*path)[0] != '/' {
			*path = strings.TrimSuffix(dir, "/") + "/" + *path
		}
	}
}

// Send sends the request.
func (r *FileRequest) Send(w io.Writer) error {
	return Write(w, r.Op, r.Path, packNumbers(r.numbers(), r.Other), r.Attr, r.Value)
}

// ReadFileRequest undoes Send.
func ReadFileRequest(from io.Reader) (*FileRequest, error) {
	fields, err := Read(from, 5)
	if err != nil {
		return nil, err
	}
	r := &FileRequest{Op: fields[0], Path: fields[1], Attr: fields[3], Value: fields[4]}
	r.Other, err = unpackNumbers(r.numbers(), fields[2])
	return r, err
}

// A FileInfo describes a file.
type FileInfo struct {
	Name                  string
	Mode, UID, GID, Inode int64
	Size, Seconds, Nanos  int64
	Errno                 int64 // set if stat failed, in which case only Name and the type in Mode are known
}

func (i *FileInfo) numbers() []*int64 {
	return []*int64{&i.Mode, &i.UID, &i.GID, &i.Inode, &i.Size, &i.Seconds, &i.Nanos, &i.Errno}
}

// Field encodes i.
func (i FileInfo) Field() string { return packNumbers(i.numbers(), i.Name) }

// ParseFileInfo undoes Field.
func ParseFileInfo(field string) (i FileInfo, err error) {
	i.Name, err = unpackNumbers(i.numbers(), field)
	return i, err
}

func packNumbers(numbers []*int64, rest string) string {
	packed := make([]byte, 0, 8*len(numbers)+len(rest))
	for _, n := range numbers {
		packed = binary.LittleEndian.AppendUint64(packed, uint64(*n))
	}
	return string(append(packed, rest...))
}

func unpackNumbers(numbers []*int64, packed string) (rest string, err error) {
	if len(packed) < 8*len(numbers) {
		return "", errMalformed
	}
	for _, n := range numbers {
		*n = int64(binary.LittleEndian.Uint64([]byte(packed[:8])))
		packed = packed[8:]
	}
	return packed, nil
}

// WriteData sends a piece of a file, without copying it. After the last piece, the sender must write an OK
// with no results, or a Failure.
func WriteData(w io.Writer, data []byte) error {
	if _, err := w.Write(DataHeader(len(data))); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

// DataHeader is what WriteData sends before a piece of that size.
func DataHeader(size int) []byte { return frame("ok", strconv.Itoa(size)) }

// ReadData reads the next piece of a file into buffer, and returns the piece. It returns nil after the last
// piece.
func ReadData(r io.Reader, buffer []byte) ([]byte, error) {
	reply, err := ReadReply(r, 0)
	if err != nil || len(reply) == 0 {
		return nil, err
	}
	size, err := strconv.ParseUint(reply[0], 10, 32)
	if err != nil || size > uint64(len(buffer)) {
		return nil, errMalformed
	}
	_, err = io.ReadFull(r, buffer[:size])
	return buffer[:size], err
}
