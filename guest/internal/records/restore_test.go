//go:build linux

package records

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A disk is a directory of records.
type disk struct {
	t   *testing.T
	dir string
}

func (d disk) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d disk) with(do func(*Store)) {
	s, err := Open(d.dir)
	d.check(err)
	defer s.Close()
	do(s)
}

// run records some calls. One whose ID ends in "..." gets no result.
func (d disk) run(ids ...string) {
	d.with(func(s *Store) {
		for _, id := range ids {
			r, err := s.Begin([]byte(id), &pb.Command{Service: id == "service"})
			d.check(err)
			if !strings.HasSuffix(id, "...") {
				d.check(s.End(r, new(pb.Result), nil))
			}
		}
	})
}

func (d disk) copyTo(other disk) error {
	d.check(os.RemoveAll(other.dir))
	return os.CopyFS(other.dir, os.DirFS(d.dir))
}

func (d disk) copy() disk {
	other := disk{d.t, d.t.TempDir()}
	d.check(d.copyTo(other))
	return other
}

func (d disk) restore(snapshot disk) disk {
	restored := snapshot.copy()
	d.check(Restore(restored.dir, d.dir, func() error { return d.copyTo(restored) }))
	return restored
}

func (d disk) wantUndone(want ...string) {
	d.t.Helper()
	var got []string
	d.with(func(s *Store) {
		page, err := s.List(0, 100)
		d.check(err)
		for _, r := range page {
			if r.Undone {
				got = append(got, string(r.GetId()))
			}
		}
	})
	if !slices.Equal(got, want) {
		d.t.Errorf("%q are undone, want %q", got, want)
	}
}

func (d disk) wantMessaged(want bool) {
	d.t.Helper()
	d.with(func(s *Store) {
		if got, err := s.HarnessHasMessages(); got != want || err != nil {
			d.t.Errorf("the harness has messages: %v, %v", got, err)
		}
	})
}

func TestRestoreUndoesWhatTheSnapshotLacks(t *testing.T) {
	session := disk{t, t.TempDir()}
	session.run("a", "running...")
	old := session.copy()
	sibling := session.copy()
	sibling.run("b")
	session.run("b", "service", "c")
	session.with(func(s *Store) { session.check(s.MarkHarnessMessaged()) })
	recent := session.copy()

	session = session.restore(old)
	session.wantUndone("running...", "b", "c")
	session.wantMessaged(false)
	session.run("d")
	session.wantUndone("running...", "b", "c")
	afterRestore := session.copy()

	session = session.restore(recent)
	session.wantUndone("d") // the other call's VM had died by then, so the snapshot has all that it did
	session.restore(afterRestore).wantUndone("running...", "b", "c")
	session.restore(sibling).wantUndone("b", "c", "d")
	session.restore(disk{t, t.TempDir()}).wantUndone("a", "running...", "b", "c", "d")
	disk{t, t.TempDir()}.restore(recent).wantMessaged(true)

	damaged := recent.copy()
	damaged.check(os.WriteFile(filepath.Join(damaged.dir, dbName), make([]byte, 1<<20), 0o600))
	session.restore(damaged).wantUndone("a", "running...", "b", "c", "d")
	damaged.restore(recent).with(func(s *Store) {
		if _, err := s.Begin([]byte("a"), new(pb.Command)); err == nil {
			t.Error("a restore has let a session with damaged records run an ID")
		}
	})
}

func FuzzRewind(f *testing.F) {
	f.Add(make([]byte, 40))
	f.Add([]byte("cut short"))
	f.Fuzz(func(t *testing.T, value []byte) {
		if got, want := len(decodeRewind(value).undone), (max(len(value)-24, 0)+15)/16; got != want {
			t.Errorf("%d bytes give %d ranges, want %d", len(value), got, want)
		}
	})
}
