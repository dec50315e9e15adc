//go:build linux && !quick

package ext4

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/sparse"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A source is a disk that a test changes as a guest would. Each block of each of its files starts with the file's name.
type source struct {
	testing.TB
	disk *os.File
}

// newSource returns a disk with the files "still", "rewritten", "deleted" and "scattered". The last has a tree of extents.
func newSource(t testing.TB) source {
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	for name, gap := range map[string]int64{"still": 1, "rewritten": 1, "deleted": 1, "scattered": 2} {
		file, err := os.Create(filepath.Join(dir, name))
		for block := range int64(8) {
			_, writeErr := file.WriteAt([]byte(name+"'s data"), block*gap*blockSize)
			err = errors.Join(err, writeErr)
		}
		must(t, errors.Join(err, file.Close()))
	}
	runTool(t, "mke2fs", "-q", "-b", "4096", "-I", "256", "-N", "32", "-J", "size=4", "-d", dir,
		"-O", "none,has_journal,extent,64bit,sparse_super,extra_isize,metadata_csum", path, "12M")
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return source{t, file}
}

func runTool(t testing.TB, name string, args ...string) []byte {
	path, _ := exec.LookPath(name)
	output, err := exec.CommandContext(t.Context(), cmp.Or(path, "/usr/sbin/"+name), args...).Output()
	must(t, err)
	return output
}

func (s source) debugfs(request string) []byte {
	return runTool(s, "debugfs", "-w", "-R", request, s.disk.Name())
}

// offsetOf returns where a block of a file is on the disk.
func (s source) offsetOf(file string, block int) (offset int64) {
	_, err := fmt.Sscan(string(s.debugfs(fmt.Sprint("bmap ", file, " ", block))), &offset)
	must(s, err)
	return offset * blockSize
}

// overwrite changes a block of a file, and not the file's inode.
func (s source) overwrite(file string, block int, text string) {
	_, err := s.disk.WriteAt([]byte(text), s.offsetOf(file, block))
	must(s, err)
}

func (s source) touch(file string) { s.debugfs("set_inode_field " + file + " ctime_extra 4") }

// copyAround prefills a copy, calls change, and finishes the copy. It returns the copy, and the sizes that were reserved.
func (s source) copyAround(ctimesAdvance bool, change func()) (_ []byte, reserved []int64) {
	dst, err := os.Create(filepath.Join(s.TempDir(), "copy"))
	must(s, err)
	defer dst.Close()
	c := NewCopy(dst, s.disk, func(_ context.Context, size int64) (func(), error) {
		reserved = append(reserved, size)
		return func() {}, nil
	})
	c.noReflink = true // or else the temporary directory's file system would decide what is tested
	must(s, c.Prefill(s.Context(), func(_ context.Context, do func(bool) error) error { return do(ctimesAdvance) }))
	change()
	must(s, errors.Join(c.Finish(s.Context()), c.Trim()))
	copied, err := os.ReadFile(dst.Name())
	must(s, err)
	return copied, reserved
}

func (s source) wantExact(copied []byte) {
	s.Helper()
	must(s, Trim(s.disk))
	if want, err := os.ReadFile(s.disk.Name()); err != nil || !bytes.Equal(copied, want) {
		s.Errorf("the copy differs from its trimmed source (%v)", err)
	}
}

func TestCopyFollowsChanges(t *testing.T) {
	for name, change := range map[string]func(source){
		"nothing":       func(source) {},
		"in place":      func(s source) { s.overwrite("rewritten", 3, "new"); s.touch("rewritten") },
		"deep in place": func(s source) { s.overwrite("scattered", 14, "new"); s.touch("scattered") },
		"the journal":   func(s source) { s.overwrite("<8>", 0, "new") },
		"deleted":       func(s source) { s.debugfs("rm deleted") },
		"blocks reused": func(s source) { s.debugfs("rm deleted"); s.debugfs("write copy_test.go other") },
		"zeroed": func(s source) {
			must(s, unix.Fallocate(int(s.disk.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, s.offsetOf("rewritten", 1), blockSize))
			s.touch("rewritten")
		},
		"after an error": func(s source) { s.overwrite("still", 0, "new"); s.debugfs("set_super_value state 3") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSource(t)
			copied, _ := s.copyAround(true, func() { change(s) })
			s.wantExact(copied)
		})
	}
}

// No guest changes a file without its inode. Here that shows which blocks Finish has read.
func TestFinishReadsNoUnchangedFile(t *testing.T) {
	for _, ctimesAdvance := range []bool{true, false} {
		s := newSource(t)
		copied, _ := s.copyAround(ctimesAdvance, func() {
			s.overwrite("still", 7, "read again")
			s.overwrite("scattered", 14, "read again")
		})
		if got := bytes.Contains(copied, []byte("read again")); got == ctimesAdvance {
			t.Errorf("when the guest's promise about ctimes is %v, it is %v that unchanged files are read again", ctimesAdvance, got)
		}
	}
}

func TestCopyReservesEachBlockOnce(t *testing.T) {
	s := newSource(t)
	var used int64
	must(t, UsedExtents(s.disk, func(start, end int64) error { used += end - start; return nil }))
	_, reserved := s.copyAround(true, func() { s.touch("rewritten") })
	// Reading can make a file system report more of a file as data.
	if len(reserved) != 2 || reserved[0] < used || reserved[0]+reserved[1] > max(used, sparse.Allocated(s.disk.Name())) {
		t.Errorf("reserved %v for %d bytes in use", reserved, used)
	}
}

// The fuzzer writes the tree of extents in an inode, and the blocks to which that may lead.
func FuzzTreeWalk(f *testing.F) {
	node := func(depth byte, entry string) []byte {
		return []byte("\x0a\xf3\x01\x00\x04\x00" + string(depth) + strings.Repeat("\x00", 9) + entry)
	}
	leaf := node(0, "\x02\x00\x00\x00\x01\x00\x00\x00")
	f.Add(leaf, []byte{})
	f.Add(node(1, "\x00\x00\x00\x00"), leaf)
	f.Add(node(2, "\x00\x00\x00\x00"), node(1, "\x00\x00\x00\x00")) // a loop
	f.Fuzz(func(t *testing.T, root, disk []byte) {
		const blocks = 64
		inode, whole := make([]byte, inodeSize), make([]byte, blocks*blockSize)
		copy(inode[0x28:], root)
		copy(whole, disk)
		var total int64
		walk := treeWalk{&fileSystem{disk: bytes.NewReader(whole), blocks: blocks}, blocks}
		walk.file(t.Context(), inode, func(first, end int64) {
			if total += end - first; first < 0 || end <= first || end > blocks || total > blocks {
				t.Fatalf("the walk met blocks %d to %d, and %d in all, on a disk of %d", first, end, total, blocks)
			}
		})
	})
}
