package gitignore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// These are the errors of ParseIndex.
var (
	ErrIndexTooLarge = errors.New("git's index is too large")
	errSplitIndex    = errors.New(`git's index is split; run "git update-index --no-split-index"`)
	errBadIndex      = errors.New("git's index is damaged, or has an unknown format")
)

// An Index holds the paths that a repository tracks. The zero value has none.
type Index struct {
	paths []string // sorted
	Size  int      // roughly how many bytes of memory the Index takes
}

// Tracks reports whether a path, or any path under it, is tracked.
func (x Index) Tracks(path string) bool {
	_, found := slices.BinarySearch(x.paths, path)
	under, _ := slices.BinarySearch(x.paths, path+"/")
	return found || under < len(x.paths) && strings.HasPrefix(x.paths[under], path+"/")
}

// ParseIndex reads a .git/index, as gitformat-index(5) describes it. It fails if the Size would exceed limit.
func ParseIndex(data []byte, limit int) (Index, error) {
	const sha1Size, sha256Size = 20, 32
	// The file does not say which hash its repository uses. With the wrong size, its entries make no sense.
	index, err := parseIndex(data, limit, sha1Size)
	if errors.Is(err, errBadIndex) {
		return parseIndex(data, limit, sha256Size)
	}
	return index, err
}

func parseIndex(data []byte, limit, hashSize int) (x Index, _ error) {
	const headerSize, overheadPerPath = 12, 32
	if len(data) < headerSize+hashSize || string(data[:4]) != "DIRC" {
		return Index{}, errBadIndex
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return Index{}, errBadIndex
	}
	data = data[headerSize : len(data)-hashSize]
	path := ""
	for range count {
		var ok bool
		if path, data, ok = parseEntry(data, hashSize, version, path); !ok {
			return Index{}, errBadIndex
		}
		if x.Size += len(path) + overheadPerPath; x.Size > limit {
			return Index{}, ErrIndexTooLarge
		}
		x.paths = append(x.paths, path)
	}
	// Extensions follow, each with a name and a size.
	for len(data) > 0 {
		if len(data) < 8 || uint64(binary.BigEndian.Uint32(data[4:])) > uint64(len(data)-8) {
			return Index{}, errBadIndex
		}
		if string(data[:4]) == "link" {
			return Index{}, errSplitIndex
		}
		data = data[8+binary.BigEndian.Uint32(data[4:]):]
	}
	slices.Sort(x.paths)
	return x, nil
}

// parseEntry reads the entry at the start of data. In version 4, a path starts with a part of the previous path.
func parseEntry(data []byte, hashSize int, version uint32, previous string) (path string, rest []byte, ok bool) {
	const statSize, extendedFlag, lengthMask = 40, 0x4000, 0xfff
	start := statSize + hashSize + 2
	if len(data) < start+2 {
		return "", nil, false
	}
	flags := binary.BigEndian.Uint16(data[start-2:])
	if flags&extendedFlag != 0 {
		start += 2
	}
	if version == 4 {
		dropped := -1 // how many bytes to drop from the previous path, in git's variable-length form
		for more := true; more; start++ {
			if start >= len(data) || dropped > len(previous) {
				return "", nil, false
			}
			dropped, more = (dropped+1)<<7|int(data[start]&0x7f), data[start]&0x80 != 0
		}
		if dropped > len(previous) {
			return "", nil, false
		}
		path = previous[:len(previous)-dropped]
	}
	name, _, terminated := bytes.Cut(data[start:], []byte{0})
	path += string(name)
	end := start + len(name) + 1
	if version < 4 {
		end = (end + 7) &^ 7
	}
	if !terminated || end > len(data) || int(flags&lengthMask) != min(len(path), lengthMask) {
		return "", nil, false
	}
	return path, data[end:], true
}
