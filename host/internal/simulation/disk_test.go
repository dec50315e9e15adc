//go:build linux

package simulation

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
)

// A fake guest's disk has just enough of an ext4 superblock for the host to tell whether it is mounted.
// The next block starts the contents, as JSON.
const contentsAt = 4096

// diskContents is what a fake guest keeps on its disk.
type diskContents struct {
	Version string            // changes with each write
	Files   []string          // the names of its files, which are all empty
	Calls   map[string]result // by ID; a call that is running has the zero result
	Image   string            // the digest of the image that the files belong to, once a guest has mounted them
	Staged  *stagedMove

	Volume      bool            // a guest has booted on it with checkpoints
	Checkpoints []checkpoint    // oldest first
	Undone      map[string]bool // by the ID of a call
}

type stagedMove struct {
	ID, Image string
	Files     []string
}

func writeDisk(disk *os.File, contents diskContents, mounted bool) error {
	le, super := binary.LittleEndian, make([]byte, 1024)
	le.PutUint32(super[0x04:], state.DiskUnit/4096) // the number of blocks
	le.PutUint32(super[0x18:], 2)                   // blocks of 4096 bytes
	le.PutUint32(super[0x20:], 8*4096)              // the blocks in a group
	le.PutUint16(super[0x38:], unix.EXT4_SUPER_MAGIC)
	le.PutUint16(super[0xfe:], 64) // the size of a group's descriptor
	if mounted {
		le.PutUint32(super[0x60:], 0x04) // the journal needs recovery
	}
	le.PutUint32(super[0x3fc:], ^crc32.Checksum(super[:0x3fc], crc32.MakeTable(crc32.Castagnoli)))
	text, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	padding := make([]byte, 4096) // so that a shorter text leaves nothing of a recent one
	_, err = disk.WriteAt(slices.Concat(super, make([]byte, contentsAt-2048), text, padding), 1024)
	return err
}

func readDisk(disk *os.File) (contents diskContents, _ error) {
	err := json.NewDecoder(io.NewSectionReader(disk, contentsAt, 1<<20)).Decode(&contents)
	if contents.Calls == nil {
		contents.Calls = map[string]result{}
	}
	if contents.Undone == nil {
		contents.Undone = map[string]bool{}
	}
	return contents, err
}
