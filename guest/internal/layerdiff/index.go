//go:build linux

package layerdiff

import (
	"encoding/binary"
	"encoding/hex"
)

// An index is where an overlay keeps its copy of each file that has several names in the image. All of those names show
// the copy, although the upper layer has only the names through which the file was changed.
type index struct {
	dir *layerDir
	// The rest is read on first use. It grows only with the image, which the tenant can't add to.
	header      [handleHeaderSize]byte
	generations map[uint32]uint32 // by inode number
}

// A handle is how an overlay refers to a file of an ext4 image: a struct ovl_fb. In hexadecimal, it is a name in the index.
type handle struct {
	header            [handleHeaderSize]byte // the same for all of the image's files
	inode, generation uint32
}

const handleHeaderSize = 21

func parseHandle(data []byte) (handle, bool) {
	const magic = 0xfb
	if len(data) != handleHeaderSize+8 || data[1] != magic {
		return handle{}, false
	}
	numbers := data[handleHeaderSize:]
	return handle{[handleHeaderSize]byte(data), binary.NativeEndian.Uint32(numbers), binary.NativeEndian.Uint32(numbers[4:])}, true
}

// parseIndexName fails for the overlay's temporary files, which are in the same directory.
func parseIndexName(name string) (handle, bool) {
	data, err := hex.DecodeString(name)
	if err != nil {
		return handle{}, false
	}
	return parseHandle(data)
}

func (h handle) bytes() []byte {
	return binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(h.header[:], h.inode), h.generation)
}

func (h handle) indexName() string { return hex.EncodeToString(h.bytes()) }

// copyOf returns the copy of one of the image's inodes, or nil.
func (x *index) copyOf(inode uint32, buffer []byte) (*entry, error) {
	if x.generations == nil {
		x.generations = map[uint32]uint32{}
		if err := x.dir.list(buffer, func(name []byte, _ uint64, _ bool) {
			if h, ok := parseIndexName(string(name)); ok {
				x.header, x.generations[h.inode] = h.header, h.generation
			}
		}); err != nil {
			return nil, err
		}
	}
	generation, ok := x.generations[inode]
	if !ok {
		return nil, nil
	}
	return x.dir.stat(handle{x.header, inode, generation}.indexName())
}

// findRelinked sets c.relinked.
func (c *comparison) findRelinked(snapshots [2]*snapshot) error {
	var indexes [2]*dir
	for i, s := range snapshots {
		indexes[i] = &dir{snapshot: s, upper: s.index.dir}
	}
	relinked := map[uint32]bool{}
	err := c.eachSuspect(indexes, func(name string) error {
		if h, ok := parseIndexName(name); ok {
			relinked[h.inode] = true
		}
		return nil
	})
	c.relinked = relinked
	return err
}
