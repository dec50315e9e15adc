//go:build linux

package checkpoints

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// inPython runs a program in /work, as a call with a new ID, and returns the ID.
func inPython(t *testing.T, s *host.Session, program string) string {
	t.Helper()
	cmd := s.Command(rig.Context(t), "python3", "-c", "import os; os.makedirs('/work', exist_ok=True); os.chdir('/work')\n"+program)
	cmd.ID = fmt.Sprint("python-", rig.UniqueNumber())
	rig.Output(t, cmd)
	return cmd.ID
}

// diffInWords returns the kind and the path of each change below /work.
func diffInWords(t *testing.T, s *host.Session, id string) (words []string) {
	t.Helper()
	for change, err := range s.Diff(rig.Context(t), host.DiffOptions{ID: id, Dir: "/work"}) {
		rig.Must(t, err)
		words = append(words, fmt.Sprint(change.Kind, " ", change.Path))
	}
	return words
}

// wantDiffOf runs a program as inPython does, and checks its changes.
func wantDiffOf(t *testing.T, s *host.Session, program, want string) {
	t.Helper()
	if got := strings.Join(diffInWords(t, s, inPython(t, s, program)), ", "); got != want {
		t.Errorf("the changes of %q are %.500q, want %q", program, got, want)
	}
}

func TestDiffOfAwkwardTrees(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: rig.MinMemory, Checkpoints: 10})
	patch := func(id, dir string) error {
		return s.WritePatch(rig.Context(t), io.Discard, host.DiffOptions{ID: id, Dir: dir})
	}

	t.Run("a sparse file too large to read", func(t *testing.T) {
		const write = "os.pwrite(os.open('sparse', os.O_WRONLY|os.O_CREAT), b'%s', 1<<%d)"
		inPython(t, s, fmt.Sprintf(write, "a", 60))
		wantDiffOf(t, s, fmt.Sprintf(write, "b", 60), "changed sparse")
		wantDiffOf(t, s, fmt.Sprintf(write, `\0`, 59), "")
		wantDiffOf(t, s, "os.remove('sparse')", "removed sparse")
	})

	t.Run("more names than fit in one of btrfs's items", func(t *testing.T) {
		inPython(t, s, "os.mkdir('links'); os.mknod('file')\nfor i in range(40): os.link('file', 'links/%0250d' % i)")
		if got := diffInWords(t, s, inPython(t, s, "os.chmod('file', 0o700)")); len(got) != 41 {
			t.Errorf("%d of the file's 41 names have changed", len(got))
		}
	})

	t.Run("a name that is replaced by another of the same length", func(t *testing.T) {
		inPython(t, s, "os.mknod('links/a'); os.mknod('links/b')")
		wantDiffOf(t, s, "os.mknod('links/c'); os.remove('links/a')", "removed links/a, added links/c")
	})

	t.Run("more attributes than Linux can list", func(t *testing.T) {
		wantDiffOf(t, s, "for i in range(300): os.setxattr('links/b', 'user.%0240d' % i, b'')", "changed links/b")
	})

	t.Run("links in the directory's path", func(t *testing.T) {
		id := inPython(t, s, "os.symlink('/../work/links', 'inside'); os.symlink('/run/image/etc', 'outside'); os.symlink('loop', 'loop')")
		var span host.DiffSpan
		rig.Must(t, s.WritePatch(rig.Context(t), io.Discard, host.DiffOptions{ID: id, Dir: "/bin/../../work/inside/", Span: &span}))
		if span.Dir != "/work/links" {
			t.Errorf("the directory is %q", span.Dir)
		}
		moved := inPython(t, s, "os.rename('links', 'moved'); os.symlink('moved', 'links'); os.mknod('links/new')")
		var paths []string
		for change, err := range s.Diff(rig.Context(t), host.DiffOptions{ID: moved, Dir: "/work/links"}) {
			rig.Must(t, err)
			paths = append(paths, change.Path)
		}
		if !slices.Equal(paths, []string{"new"}) {
			t.Errorf("a directory that has moved behind a link has the changes %q", paths)
		}
		rig.WantKind(t, patch(id, "/work/outside"), fs.ErrNotExist, "is not a directory")
		rig.WantKind(t, patch(id, "/work/loop"), fs.ErrInvalid, "over 40 links")
		rig.WantKind(t, patch(id, "/work\x00"), fs.ErrInvalid)
	})

	t.Run("a path that is too long", func(t *testing.T) {
		id := inPython(t, s, "for _ in range(2049): os.mkdir('d'); os.chdir('d')")
		rig.WantKind(t, patch(id, "/work"), host.ErrExhausted, "over 4095 bytes", "compare only a directory")
		rig.Must(t, patch(id, "/work/d"))
		wantDiffOf(t, s, "os.mknod('beside')", "added beside")
	})
}
