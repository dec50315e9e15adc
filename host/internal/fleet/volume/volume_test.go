//go:build linux

package volume

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// join makes a node a member of the volume at root until the test ends.
func join(t *testing.T, fsys state.FS, root, name string) *Volume {
	t.Helper()
	v, err := Join(fsys, root, t.TempDir(), state.Node{ID: name, Name: name, Address: name + ":7000"})
	must(t, err)
	t.Cleanup(v.Leave)
	return v
}

// twoNodes returns the nodes a and b of a new volume, and the directory of a session on it.
func twoNodes(t *testing.T) (a, b *Volume, dir string) {
	t.Helper()
	root := t.TempDir()
	dir = filepath.Join(root, "session")
	must(t, os.Mkdir(dir, 0o700))
	return join(t, state.OS, root, "a"), join(t, state.OS, root, "b"), dir
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s has %q, want %q", dir, got, want)
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s has %q, %v; want %q", path, got, err, want)
	}
}

func wantNodes(t *testing.T, v *Volume, want ...string) {
	t.Helper()
	if got, err := v.Nodes(); err != nil || !slices.Equal(got, want) {
		t.Errorf("the nodes are %q, %v; want %q", got, err, want)
	}
}

func TestChangesLeaveNothingBehind(t *testing.T) {
	a, _, dir := twoNodes(t)
	path := filepath.Join(dir, "record")
	must(t, a.Replace(path, []byte("first")))
	must(t, a.Replace(path, []byte("second")))
	wantFile(t, path, "second")
	wantEntries(t, dir, "record")
	must(t, a.Rename(path, path+".1"))
	wantFile(t, path+".1", "second")
	wantEntries(t, dir, "record.1")
	must(t, a.RemoveAll(dir))
	must(t, a.RemoveAll(dir))
	wantEntries(t, a.root, locksDir, state.NodesDir)
	wantEntries(t, a.WorkDir())
}

func TestFencedNodeChangesNothing(t *testing.T) {
	for name, change := range map[string]func(v *Volume, path string) error{
		"Replace":         func(v *Volume, path string) error { return v.Replace(path, []byte("late")) },
		"RemoveAll":       func(v *Volume, path string) error { return v.RemoveAll(path) },
		"Rename":          func(v *Volume, path string) error { return v.Rename(path, v.temporaryPath()) },
		"Rename in place": func(v *Volume, path string) error { return v.Rename(path, path+".1") },
	} {
		t.Run(name, func(t *testing.T) {
			a, b, dir := twoNodes(t)
			path := filepath.Join(dir, "record")
			must(t, b.Replace(path, []byte("kept")))
			must(t, b.fence("a"))
			if err := change(a, path); !errkind.Closed.Matches(err) || a.Lost().Err() == nil {
				t.Errorf("got %v, want the node to learn that it has lost its locks", err)
			}
			wantFile(t, path, "kept")
		})
	}
}

func TestOnlyDeadNodeIsRemoved(t *testing.T) {
	a, b, _ := twoNodes(t)
	must(t, os.MkdirAll(filepath.Join(a.workDirOf("dead"), "unfinished"), 0o700))
	must(t, a.RemoveIfDead("b"))
	must(t, a.RemoveIfDead("dead"))
	wantNodes(t, a, "a", "b")
	must(t, b.Confirm())
}

func TestFenceRefusesPaths(t *testing.T) {
	a, _, _ := twoNodes(t)
	for _, id := range []string{"", ".", "..", "../session", "/", "b/"} {
		if err := a.fence(id); err == nil {
			t.Errorf("%q was taken for an ID", id)
		}
	}
	wantNodes(t, a, "a", "b")
}

// busyFS can't delete while busy is set, as NFS can't while a file is open.
type busyFS struct {
	state.FS
	busy bool
}

func (f *busyFS) RemoveAll(path string) error {
	if f.busy {
		return os.ErrExist
	}
	return f.FS.RemoveAll(path)
}

func TestTidyFinishesRemoval(t *testing.T) {
	fsys := &busyFS{state.OS, true}
	v := join(t, fsys, t.TempDir(), "a")
	path := filepath.Join(v.root, "open")
	must(t, v.WriteFile(path, nil))
	must(t, v.RemoveAll(path))
	wantEntries(t, v.root, locksDir, state.NodesDir)
	v.Tidy()
	fsys.busy = false
	v.Tidy()
	wantEntries(t, v.WorkDir())
}
