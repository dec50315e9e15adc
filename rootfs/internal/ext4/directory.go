package ext4

import (
	"fmt"
	"maps"
	"slices"
)

const (
	rootInode  = 2
	firstInode = 11 // those below are reserved
	maxLinks   = 65000
)

// number gives each inode under root its number and link count, and returns the inodes in that order. Siblings get
// consecutive numbers, so listing a directory reads few blocks.
func number(root *Inode) ([]*Inode, error) {
	root.number, root.parent, root.links = rootInode, rootInode, 1
	inodes := []*Inode{root}
	for i := 0; i < len(inodes); i++ {
		dir := inodes[i]
		if dir.Type == Directory {
			dir.links++ // its "."
		}
		for _, name := range slices.Sorted(maps.Keys(dir.Children)) {
			n := dir.Children[name]
			if n.number == 0 {
				n.number, n.parent = uint32(firstInode+len(inodes)-1), dir.number
				inodes = append(inodes, n)
			}
			n.links++
			if n.Type == Directory {
				dir.links++ // the child's ".."
			}
			if n.links > maxLinks || dir.links > maxLinks {
				return nil, fmt.Errorf("%q passes the limit of %d links to one file or directory", name, maxLinks)
			}
		}
	}
	return inodes, nil
}

// encodeDirectory returns the blocks that list dir's children.
func encodeDirectory(dir *Inode) []byte {
	const headerSize = 8
	var (
		b    []byte
		last int // where the latest entry starts
	)
	// An entry can't cross the end of a block, so the last entry in each block is extended to fill it.
	endBlock := func() {
		b = append(b, zeroBlock[:ceilDiv(len(b), blockSize)*blockSize-len(b)]...)
		le.PutUint16(b[last+4:], uint16(len(b)-last))
	}
	add := func(name string, number uint32, t Type) {
		size := align4(headerSize + len(name))
		if len(b)%blockSize+size > blockSize {
			endBlock()
		}
		last = len(b)
		b = le.AppendUint32(b, number)
		b = le.AppendUint16(b, uint16(size))
		b = append(b, byte(len(name)), byte(t))
		b = append(b, name...)
		b = append(b, zeroBlock[:last+size-len(b)]...)
	}
	add(".", dir.number, Directory)
	add("..", dir.parent, Directory)
	for _, name := range slices.Sorted(maps.Keys(dir.Children)) {
		add(name, dir.Children[name].number, dir.Children[name].Type)
	}
	endBlock()
	return b
}
