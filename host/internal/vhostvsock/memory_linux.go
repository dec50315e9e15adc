package vhostvsock

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

const regionEntrySize = 32

// memory is the guest's RAM. The guest may change any byte of it at any time.
type memory []region

type region struct {
	guestAt uint64 // where descriptors say it is
	qemuAt  uint64 // where vhost-user messages say it is
	data    []byte
	mapping []byte // from the start of the file to the end of data
}

// mapMemory maps the table of a SET_MEM_TABLE message, one file to a region.
func mapMemory(table []byte, fds []int) (memory, error) {
	count, entries := le.Uint32(table), table[8:]
	if uint64(count) != uint64(len(fds)) || len(entries) < len(fds)*regionEntrySize {
		return nil, fmt.Errorf("%d regions came with %d descriptors and %d bytes", count, len(fds), len(entries))
	}
	var m memory
	for i, fd := range fds {
		r, err := mapRegion(entries[i*regionEntrySize:], fd)
		if err != nil {
			m.unmap()
			return nil, fmt.Errorf("map region %d: %w", i, err)
		}
		m = append(m, r)
	}
	return m, nil
}

func mapRegion(entry []byte, fd int) (region, error) {
	r := region{guestAt: le.Uint64(entry), qemuAt: le.Uint64(entry[16:])}
	size, offset := le.Uint64(entry[8:]), le.Uint64(entry[24:])
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return r, err
	}
	if have := min(uint64(file.Size), math.MaxInt); size > have || offset > have-size {
		return r, fmt.Errorf("%d bytes at %d are past the end of a memory file of %d bytes", size, offset, file.Size)
	}
	mapping, err := unix.Mmap(fd, 0, int(offset+size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return r, err
	}
	_ = unix.Madvise(mapping, unix.MADV_DONTDUMP) // This only keeps the guest's RAM out of core dumps.
	r.mapping, r.data = mapping, mapping[offset:]
	return r, nil
}

func (m memory) unmap() {
	for _, r := range m {
		_ = unix.Munmap(r.mapping) // Fails only for what is not a mapping.
	}
}

// fromGuest returns the bytes from a guest-physical address to the end of its
// region: none, if the address is outside RAM.
func (m memory) fromGuest(address uint64) []byte {
	for i := range m {
		if tail := m[i].from(m[i].guestAt, address); tail != nil {
			return tail
		}
	}
	return nil
}

// fromQEMU is like fromGuest, for an address in QEMU's own process.
func (m memory) fromQEMU(address uint64) []byte {
	for i := range m {
		if tail := m[i].from(m[i].qemuAt, address); tail != nil {
			return tail
		}
	}
	return nil
}

func (r *region) from(start, address uint64) []byte {
	if address < start || address-start >= uint64(len(r.data)) {
		return nil
	}
	return r.data[address-start:]
}

// appendRange appends a guest-physical range to b, one piece for each region
// that it crosses.
func (m memory) appendRange(b buffer, address uint64, size uint32) (buffer, error) {
	at, left := address, uint64(size)
	for range m {
		if left == 0 {
			break
		}
		tail := m.fromGuest(at)
		n := min(left, uint64(len(tail)))
		if n == 0 || at+n < at {
			break
		}
		b = append(b, tail[:n])
		at, left = at+n, left-n
	}
	if left > 0 {
		return b, fmt.Errorf("%d bytes at %#x are outside guest memory", size, address)
	}
	return b, nil
}
