package vhostvsock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A buffer is a sequence of bytes that is stored in several pieces. No piece is empty.
type buffer [][]byte

func (b buffer) size() (n int) {
	for _, piece := range b {
		n += len(piece)
	}
	return n
}

// copyTo fills p from b, starting at offset, until either ends.
func (b buffer) copyTo(p []byte, offset int) {
	for _, piece := range b {
		skip := min(offset, len(piece))
		p = p[copy(p, piece[skip:]):]
		offset -= skip
	}
}

// copyFrom writes p at the start of b, until either ends.
func (b buffer) copyFrom(p []byte) {
	for _, piece := range b {
		p = p[copy(piece, p):]
	}
}

// A vector lists the memory for one readv or writev. Unlike unix.Readv and
// unix.Writev, it can be used again without allocating.
type vector []unix.Iovec

// maxVector is the kernel's IOV_MAX.
const maxVector = 1024

// add appends at most size bytes of b, from offset.
func (v *vector) add(b buffer, offset, size int) {
	for _, piece := range b {
		skip := min(offset, len(piece))
		take := min(size, len(piece)-skip)
		if take > 0 {
			entry := unix.Iovec{Base: &piece[skip]}
			entry.SetLen(take)
			*v = append(*v, entry)
		}
		offset, size = offset-skip, size-take
	}
}

func (v *vector) clear() { *v = (*v)[:0] }

func (v *vector) readFrom(fd int) (int, error) { return v.transfer(unix.SYS_READV, fd) }

func (v *vector) writeTo(fd int) (int, error) { return v.transfer(unix.SYS_WRITEV, fd) }

// transfer makes the system call once. The sockets don't block, so the call is never interrupted.
func (v *vector) transfer(call uintptr, fd int) (int, error) {
	n, _, errno := unix.Syscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(*v))), uintptr(len(*v)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
