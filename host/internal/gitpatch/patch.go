// Package gitpatch writes a guest's diff as a patch for `git apply`. The guest is not trusted, and the patch will be
// applied to the user's own files, so it never names a path outside its directory or inside a repository's ".git".
package gitpatch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/waxvm/waxvm/host/internal/diffstream"
	"github.com/waxvm/waxvm/host/internal/guestfs"
	"github.com/waxvm/waxvm/host/internal/hosterr"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxFileSize bounds memory, since both versions of a file are held while they are compared.
const maxFileSize = 64 << 20

// cutShort ends a patch that is not whole. It is the header of a hunk that has no lines, which makes `git apply` refuse the
// patch, even where a pipe has hidden the failure of the program that wrote it.
const cutShort = "@@ -1 +1 @@ this patch was cut short by an error\n"

// Write writes all the differences of a stream that was opened with contents.
func Write(w io.Writer, stream *diffstream.Stream) error {
	p := &patch{out: bufio.NewWriter(w), stream: stream}
	err := p.addAll()
	if err != nil && p.started {
		_, _ = p.out.WriteString(cutShort)
	}
	if flushed := p.out.Flush(); err == nil {
		err = flushed
	}
	return err
}

type patch struct {
	out     *bufio.Writer // keeps its first error, so only addAll and Write check for one
	stream  *diffstream.Stream
	paths   pathSet
	started bool
}

func (p *patch) addAll() error {
	for {
		d, err := p.stream.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = p.add(d)
		}
		if err == nil {
			_, err = p.out.Write(nil)
		}
		if err != nil {
			return err
		}
	}
}

func (p *patch) add(d *pb.Difference) error {
	before, after := blobOf(d.GetOld()), blobOf(d.GetNew())
	if before == nil && after == nil {
		return nil
	}
	if err := p.paths.add(before, after); err != nil {
		return err
	}
	if d.GetContentsFollow() {
		if err := p.readContents(d, before, after); err != nil {
			return err
		}
	} else if (before == nil || after == nil) && (before.isFile() || after.isFile()) {
		// The file was renamed across the edge of what a patch may hold, and the guest has sent no contents for a mere rename.
		return fmt.Errorf("%.200q was renamed to %.200q, and git refuses one of those names; rename the file again, or remove it",
			d.GetOld().GetPath(), d.GetNew().GetPath())
	}
	// Git has no entry for a change of type. A link is never renamed, since git would not see that the new path is a link.
	if before != nil && after != nil && (before.isFile() != after.isFile() || !after.isFile() && before.path != after.path) {
		p.writeEntry(before, nil)
		before = nil
	}
	p.writeEntry(before, after)
	return nil
}

func (p *patch) readContents(d *pb.Difference, before, after *blob) error {
	writers := [2]io.Writer{io.Discard, io.Discard}
	for i, b := range []*blob{before, after} {
		if !b.isFile() {
			continue
		}
		if b.size > maxFileSize {
			return fmt.Errorf("%w: %.200q has %d bytes, and a patch holds files of up to %d MiB; "+
				"choose a directory without it, use --gitignore if git ignores it, or copy it out and put it back as it was", hosterr.ErrExhausted, diffstream.Path(d), b.size, maxFileSize>>20)
		}
		b.data.Grow(int(b.size))
		writers[i] = &b.data
	}
	return p.stream.CopyContents(writers[0], writers[1])
}

// The modes that git has for files.
const (
	modePlain      = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
)

// A blob is a regular file or a symbolic link, as git sees it. A nil blob means that the patch has nothing at the path.
type blob struct {
	path string
	mode string
	size int64
	data bytes.Buffer // a link's target, or a file's contents if the two versions differ in those
}

func blobOf(v *pb.FileVersion) *blob {
	b := &blob{path: string(v.GetPath()), mode: modePlain, size: diffstream.Size(v)}
	switch mode := guestfs.FileMode(v.GetMode()); {
	case mode.Type() == fs.ModeSymlink:
		b.mode = modeLink
		b.data.Write(v.GetTarget())
	case !mode.IsRegular():
		return nil
	case mode&0o100 != 0:
		b.mode = modeExecutable
	}
	if forbidden(b.path, b.mode == modeLink) {
		return nil
	}
	return b
}

func (b *blob) isFile() bool { return b != nil && b.mode != modeLink }

func (b *blob) bytes() []byte {
	if b == nil {
		return nil
	}
	return b.data.Bytes()
}
