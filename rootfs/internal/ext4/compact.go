package ext4

import (
	"cmp"
	"context"
	"slices"
)

// compact moves the content of these inodes to the start of the disk, overwriting content that is no longer used.
// It then truncates the disk.
func (w *Writer) compact(ctx context.Context, inodes []*Inode) error {
	files := slices.DeleteFunc(slices.Clone(inodes), func(n *Inode) bool { return n.content.count == 0 })
	slices.SortFunc(files, func(a, b *Inode) int { return cmp.Compare(a.content.start, b.content.start) })
	if err := w.Flush(); err != nil {
		return err
	}
	buffer := make([]byte, 256*blockSize)
	end := uint32(headBlocks)
	for len(files) > 0 {
		// Adjacent files are moved together.
		from := run{start: files[0].content.start}
		for ; len(files) > 0 && files[0].content.start == from.start+from.count; files = files[1:] {
			files[0].content.start = end + from.count
			from.count += files[0].content.count
		}
		if err := w.moveDown(ctx, from, end, buffer); err != nil {
			return err
		}
		end += from.count
	}
	w.appendAt(end)
	return w.disk.Truncate(int64(end) * blockSize)
}

func (w *Writer) moveDown(ctx context.Context, from run, to uint32, buffer []byte) error {
	for done := uint32(0); done < from.count && from.start != to; done += uint32(len(buffer) / blockSize) {
		if err := ctx.Err(); err != nil {
			return err
		}
		part := buffer[:min(int64(len(buffer)), int64(from.count-done)*blockSize)]
		if _, err := w.disk.ReadAt(part, int64(from.start+done)*blockSize); err != nil {
			return err
		}
		if _, err := w.disk.WriteAt(part, int64(to+done)*blockSize); err != nil {
			return err
		}
	}
	return nil
}
