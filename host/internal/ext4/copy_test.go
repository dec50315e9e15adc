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
	disk    *os.File
	noHoles bool // copies are made as on a file system that can't punch holes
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
	return source{TB: t, disk: file}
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
	if s.noHoles {
		c.punch = func(*os.File, blockSet) error { return unix.EOPNOTSUPP }
	}
	must(s, c.Prefill(s.Context(), func(_ context.Context, do func(bool) error) error { return do(ctimesAdvance) }))
	change()
	must(s, errors.Join(c.Finish(s.Context()), c.Scrub(s.Context())))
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

// allocateOverDeleted gives the blocks of the file "deleted" to the file "allocated", as unwritten extents.
// There are too many of those for its inode.
func (s source) allocateOverDeleted() {
	first := s.offsetOf("deleted", 0)
	s.debugfs("rm deleted")
	s.debugfs("write /dev/null allocated")
	script := filepath.Join(s.TempDir(), "script")
	requests := "extent_open allocated\n"
	for i := range int64(8) {
		block := first/blockSize + i
		requests += fmt.Sprintf("set_bmap --uninit %d %d\nsetb %d\n", 2*i, block, block)
		if i == 3 { // the tree's new block must not be one of these
			requests += fmt.Sprintf("setb %d 4\n", block+1)
		}
	}
	must(s, os.WriteFile(script, []byte(requests), 0o600))
	runTool(s, "debugfs", "-w", "-f", script, s.disk.Name())
	if disk := s.contents(); bytes.Count(disk, []byte("deleted's data")) != 8 || bytes.Count(s.debugfs("dump_extents allocated"), []byte("Uninit")) != 8 {
		s.Fatalf("the file doesn't have the deleted data: %s", s.debugfs("dump_extents allocated"))
	}
}

func (s source) contents() []byte {
	disk, err := os.ReadFile(s.disk.Name())
	must(s, err)
	return disk
}

// exported returns the disk as an export has it.
func (s source) exported() []byte {
	disk := s.contents()
	used := make([]byte, len(disk))
	must(s, UsedExtents(s.disk, func(start, end int64) error {
		copy(used[start:end], disk[start:end])
		return nil
	}))
	return used
}

func TestUnwrittenExtentsAreLeftOut(t *testing.T) {
	for name, makeCopy := range map[string]func(source) []byte{
		"an export":           func(s source) []byte { s.allocateOverDeleted(); return s.exported() },
		"a copy in one pass":  func(s source) []byte { copied, _ := s.copyAround(false, s.allocateOverDeleted); return copied },
		"a copy after a pass": func(s source) []byte { copied, _ := s.copyAround(true, s.allocateOverDeleted); return copied },
		"a copy without holes": func(s source) []byte {
			s.noHoles = true
			copied, _ := s.copyAround(true, s.allocateOverDeleted)
			return copied
		},
		"a file without a name": func(s source) []byte {
			s.allocateOverDeleted()
			s.debugfs("set_inode_field allocated links_count 0")
			return s.exported()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSource(t)
			copied := makeCopy(s)
			must(t, Trim(s.disk))
			const deleted = "deleted's data"
			if !bytes.Equal(copied, bytes.ReplaceAll(s.contents(), []byte(deleted), make([]byte, len(deleted)))) {
				t.Errorf("the copy has %d deleted blocks, or differs in another", bytes.Count(copied, []byte(deleted)))
			}
		})
	}
}

func TestUnwrittenExtentsStayUnlessTheyAreCertain(t *testing.T) {
	damage := func(s source, offset int64) {
		_, err := s.disk.WriteAt([]byte{^s.contents()[offset]}, offset)
		must(s, err)
	}
	// find returns the numbers that follow some words in the answer to a request.
	find := func(s source, request, words, format string, numbers ...any) {
		_, rest, _ := strings.Cut(string(s.debugfs(request)), words)
		_, err := fmt.Sscanf(rest, format, numbers...)
		must(s, err)
	}
	for name, change := range map[string]func(source){
		"mounted":        func(s source) { s.debugfs("feature needs_recovery") },
		"after an error": func(s source) { s.debugfs("set_super_value state 3") },
		"a free inode":   func(s source) { s.debugfs("freei allocated") },
		"a damaged inode": func(s source) {
			var block, offset int64
			find(s, "imap allocated", "located at block", "%d, offset %v", &block, &offset)
			damage(s, block*blockSize+offset+8)
		},
		"a damaged tree": func(s source) {
			var block int64
			find(s, "stat allocated", "(ETB0):", "%d", &block)
			damage(s, block*blockSize+blockSize/2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSource(t)
			s.allocateOverDeleted()
			change(s)
			if count := bytes.Count(s.exported(), []byte("deleted's data")); count != 8 {
				t.Errorf("%d of the 8 blocks have stayed", count)
			}
		})
	}
}

// The inode stays the same, as when the guest's kernel finishes a write that began before the first pass.
func TestExtentThatIsWrittenDuringACopy(t *testing.T) {
	s := newSource(t)
	s.allocateOverDeleted()
	block := s.offsetOf("allocated", 2) / blockSize
	copied, _ := s.copyAround(true, func() {
		script := filepath.Join(t.TempDir(), "script")
		must(t, os.WriteFile(script, fmt.Appendf(nil, "extent_open allocated\nset_bmap 2 %d\n", block), 0o600))
		runTool(t, "debugfs", "-w", "-f", script, s.disk.Name())
		s.overwrite("allocated", 2, "written at last")
	})
	if !bytes.Contains(copied, []byte("written at last")) || !bytes.Equal(copied, s.exported()) {
		t.Error("the copy differs from its source")
	}
}

func TestPrefillEmptiesTheCopyAfterItsProbe(t *testing.T) {
	s := newSource(t)
	dst, err := os.Create(filepath.Join(t.TempDir(), "copy"))
	must(t, err)
	defer dst.Close()
	_, err = dst.WriteString("what half a reflink leaves")
	must(t, err)
	must(t, NewCopy(dst, s.disk, nil).Prefill(t.Context(), func(_ context.Context, do func(bool) error) error { return do(false) }))
	if left, err := os.ReadFile(dst.Name()); err != nil || len(left) > 0 {
		t.Errorf("the copy has %d bytes (%v)", len(left), err)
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
