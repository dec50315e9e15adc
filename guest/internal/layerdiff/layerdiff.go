//go:build linux

// Package layerdiff compares the tenant's root as it is in two snapshots. It runs in waxvm-layers.
//
// It mounts nothing and writes nothing. It reads each snapshot's upper layer and the image, and merges them as an overlay
// would. It asks btrfs which inodes have changed, and looks only at those and at the directories above them.
//
// The tenant has made these trees. So this package lets the kernel follow no link in them, opens only directories and
// regular files, and has a limit for all that it remembers.
package layerdiff

import (
	"bufio"
	"cmp"
	"errors"
	"io"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// MaxDescriptors is the most descriptors that Run may need. Two walks may each hold four for each level of the deepest path.
const MaxDescriptors = 2*4*(wire.MaxDiffPath+1)/2 + 64

// limits are in bytes of memory. Past each of them a diff is slower, or finds fewer renames, but is still right.
type limits struct {
	marks   int // for each snapshot, to remember where its changed inodes are
	listing int // to sort the entries of one directory
	pending int // for the names that a walk has listed and not yet compared
	renames int // for the removed paths that may turn out to be renamed
}

// A store answers questions about the inodes of a snapshot. It is a *btrfs.Tree, except in tests.
type store interface {
	Inode(number uint64) (btrfs.Inode, error)
	Changed(after uint64, visit func(btrfs.Inode) error) error
	Names(number, after uint64, visit func(dir uint64, name string) error) error
	Extents(number uint64, visit func(btrfs.Extent) error) error
}

// Run answers a request, in the replies that wire.DiffRequest describes. It returns an error only if it can't write those.
func Run(output io.Writer, request wire.DiffRequest) error {
	buffered := bufio.NewWriterSize(output, 16<<10)
	if err := run(buffered, request); err != nil {
		failure, ok := errors.AsType[*wire.Failure](err)
		if !ok {
			failure = &wire.Failure{Message: err.Error()}
		}
		return cmp.Or(wire.WriteFailure(buffered, failure), buffered.Flush())
	}
	return buffered.Flush()
}

func run(output io.Writer, request wire.DiffRequest) error {
	c := &comparison{
		request: request, output: output, overlayPrefix: "trusted.overlay.",
		limits: limits{marks: 2 << 20, listing: 2 << 20, pending: 1 << 20, renames: 4 << 20},
	}
	before, err := btrfs.OpenTree(request.Old)
	if err != nil {
		return err
	}
	defer before.Close()
	after, err := btrfs.OpenTree(request.New)
	if err != nil {
		return err
	}
	defer after.Close()
	return c.run(before, after)
}

// A comparison is the work on one request. Each of its pairs has the old side first.
type comparison struct {
	request       wire.DiffRequest
	output        io.Writer
	overlayPrefix string // of the attributes that belong to the overlay
	limits        limits

	tops [2]*file // the request's directory, or nil on a side that lacks it
	// relinked has the numbers of the image's files whose copies in the overlay's index may differ. Such a file has
	// several names, and only a listing of every directory can find them.
	relinked map[uint32]bool
	renames  *renames  // nil until a path is found to be added or removed
	pending  int       // bytes in use, of limits.pending
	buffers  [2][]byte // see buffer
}

func (c *comparison) run(before, after store) error {
	old, err := c.openSnapshot(c.request.Old, before)
	if err != nil {
		return err
	}
	defer old.close()
	current, err := c.openSnapshot(c.request.New, after)
	if err != nil {
		return err
	}
	defer current.close()
	snapshots := [2]*snapshot{old, current}

	tops, err := resolveInEach(snapshots, c.request.Dir)
	if err == nil {
		err = wire.WriteOK(c.output, wire.DiffDir, cmp.Or(tops[1], tops[0]))
	}
	if err != nil || c.request.Old == c.request.New {
		return err
	}
	for i, s := range snapshots {
		if s.marks, err = findMarks(s.store, c.request.Shared, c.limits.marks); err != nil {
			return err
		}
		if tops[i] == "" {
			continue
		}
		above := finder{top: s.root}
		defer above.close()
		if c.tops[i], err = above.find(tops[i][1:]); err != nil {
			return err
		}
	}
	if err := c.findRelinked(snapshots); err != nil {
		return err
	}
	defer func() { c.renames.close() }()
	return c.walk(everything, c.report)
}

// bufferSize holds any attribute's value, and any list of attributes that Linux can return.
const bufferSize = 64 << 10

// buffer returns one of two buffers, whose contents last only until its next use.
func (c *comparison) buffer(i int) []byte {
	if c.buffers[i] == nil {
		c.buffers[i] = make([]byte, bufferSize)
	}
	return c.buffers[i]
}
