package ext4

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// The attributes that hold POSIX access control lists. Their values are in the
// form that ext4 stores, not the one that getxattr returns.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

const (
	xattrMagic       = 0xea020000
	xattrEntrySize   = 16
	xattrBlockHeader = 32
	maxXattrBytes    = blockSize - xattrBlockHeader
)

// An xattr is an extended attribute, with the start of its name replaced by an index.
type xattr struct {
	index       byte
	name, value string
}

// SetXattr gives n an extended attribute that it does not yet have. It ignores
// a name from another system's namespace, such as com.apple.quarantine, which
// Linux could not read.
func (n *Inode) SetXattr(name, value string) error {
	name = strings.Clone(name) // both may be slices of a far larger header
	x := xattr{value: strings.Clone(value)}
	switch namespace, rest, _ := strings.Cut(name, "."); {
	case name == AccessACL:
		x.index = 2
	case name == DefaultACL:
		x.index = 3
	case rest == "":
		return nil
	case namespace == "user":
		x.index, x.name = 1, rest
	case namespace == "trusted":
		x.index, x.name = 4, rest
	case namespace == "security":
		x.index, x.name = 6, rest
	default:
		return nil
	}
	if len(name) > MaxName {
		return fmt.Errorf("an extended attribute's name is longer than the limit of %d bytes", MaxName)
	}
	// The kernel's search of a block relies on this order.
	at, _ := slices.BinarySearchFunc(n.xattrs, x, func(a, b xattr) int {
		return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	n.xattrs = slices.Insert(n.xattrs, at, x)
	if xattrBytes(n.xattrs) > maxXattrBytes {
		return errors.New("its extended attributes take more than the limit of one 4096-byte block")
	}
	return nil
}

// XattrBytes returns how many bytes n's extended attributes take.
func (n *Inode) XattrBytes() int { return xattrBytes(n.xattrs) }

func xattrBytes(xattrs []xattr) int {
	size := 4 // a zero word ends the entries
	for _, x := range xattrs {
		size += xattrEntrySize + align4(len(x.name)) + align4(len(x.value))
	}
	return size
}

// writeXattrs stores xattrs in the unused end of an inode's record if they fit,
// and otherwise in a block, which it returns.
func (w *Writer) writeXattrs(xattrs []xattr, spare []byte) (run, error) {
	if len(xattrs) == 0 {
		return run{}, nil
	}
	if xattrBytes(xattrs) <= len(spare[4:]) {
		le.PutUint32(spare, xattrMagic)
		putXattrs(spare[4:], 0, xattrs)
		return run{}, nil
	}
	block := make([]byte, blockSize)
	le.PutUint32(block[0:], xattrMagic)
	le.PutUint32(block[4:], 1) // h_refcount
	le.PutUint32(block[8:], 1) // h_blocks
	putXattrs(block, xattrBlockHeader, xattrs)
	return w.append(block)
}

// putXattrs lays entries upwards from b[at], and their values downwards from b's end.
func putXattrs(b []byte, at int, xattrs []xattr) {
	end := len(b)
	for _, x := range xattrs {
		value := b[end-align4(len(x.value)) : end]
		end -= len(value)
		copy(value, x.value)

		b[at], b[at+1] = byte(len(x.name)), x.index
		le.PutUint16(b[at+2:], uint16(end))               // e_value_offs
		le.PutUint32(b[at+8:], uint32(len(x.value)))      // e_value_size
		le.PutUint32(b[at+12:], xattrHash(x.name, value)) // e_hash
		at += xattrEntrySize + align4(copy(b[at+xattrEntrySize:], x.name))
	}
}

func xattrHash(name string, paddedValue []byte) (hash uint32) {
	for _, c := range []byte(name) {
		hash = bits.RotateLeft32(hash, 5) ^ uint32(c)
	}
	for word := range slices.Chunk(paddedValue, 4) {
		hash = bits.RotateLeft32(hash, 16) ^ le.Uint32(word)
	}
	return hash
}
