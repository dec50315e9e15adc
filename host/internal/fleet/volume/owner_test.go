//go:build linux

package volume

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// own makes a node the owner of a session until the test ends.
func own(t *testing.T, v *Volume, dir string) {
	t.Helper()
	release, err := v.Own(t.Context(), dir)
	must(t, err)
	t.Cleanup(release)
}

func wantOwner(t *testing.T, v *Volume, dir string, want *state.Owner) {
	t.Helper()
	if got, err := v.Owner(dir); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the owner is %+v, %v; want %+v", got, err, want)
	}
}

func TestSessionPassesBetweenNodes(t *testing.T) {
	a, b, dir := twoNodes(t)
	wantOwner(t, b, dir, nil)
	release, err := a.Own(t.Context(), dir)
	must(t, err)
	wantOwner(t, b, dir, &state.Owner{Node: a.self})
	if _, err := b.Own(t.Context(), dir); !errors.Is(err, state.ErrOwned) {
		t.Errorf("a second owner got %v", err)
	}
	if err := b.Publish(dir, nil); !errors.Is(err, state.ErrOwned) {
		t.Errorf("publishing for another node's session: got %v", err)
	}
	for _, vm := range []*state.OwnersVM{{PID: 7, Crash: "a long story"}, nil} { // the second record is the shorter
		must(t, a.Publish(dir, vm))
		wantOwner(t, b, dir, &state.Owner{Node: a.self, VM: vm})
	}

	release()
	a.releasing.Wait()
	wantOwner(t, b, dir, nil)
	wantEntries(t, a.LocalDir())
	own(t, b, dir)
	wantOwner(t, a, dir, &state.Owner{Node: b.self})
	must(t, a.Confirm()) // a node that gave the session up is not taken for dead
}

func TestTakerFencesOwnerThatLostItsLock(t *testing.T) {
	a, b, dir := twoNodes(t)
	release, err := a.Own(t.Context(), dir)
	must(t, err)
	for _, file := range []*os.File{a.owned[dir].file, a.heartbeat.lock} { // as a server does to a silent client
		must(t, tryLock(file, unix.Flock_t{Type: unix.F_UNLCK}))
	}
	wantOwner(t, b, dir, nil)

	own(t, b, dir)
	wantNodes(t, b, "b")
	if err := a.Publish(dir, &state.OwnersVM{PID: 7}); !errkind.Closed.Matches(err) || a.IsSafe() {
		t.Errorf("the old owner published, with %v", err)
	}
	release()
	a.releasing.Wait()
	wantOwner(t, b, dir, &state.Owner{Node: b.self})
}

func TestLiveNodeThatLeftItsNameIsNotFenced(t *testing.T) {
	a, b, dir := twoNodes(t)
	own(t, a, dir)
	must(t, tryLock(a.owned[dir].file, unix.Flock_t{Type: unix.F_UNLCK})) // as after a write that found the volume full
	own(t, b, dir)
	must(t, a.Confirm())
}

func TestCopyOfOwnerFileFencesNobody(t *testing.T) {
	a, b, dir := twoNodes(t)
	own(t, a, dir)
	copied := dir + "-copy"
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	own(t, b, copied)
	must(t, a.Confirm())
}

func TestRemovedSessionGetsNoOwner(t *testing.T) {
	a, _, dir := twoNodes(t)
	must(t, a.RemoveAll(dir))
	wantOwner(t, a, dir, nil)
	if _, err := a.Own(t.Context(), dir); !errkind.NotFound.Matches(err) {
		t.Errorf("got %v, want NotFound", err)
	}
}

func FuzzReadOwner(f *testing.F) {
	f.Add(`{"node":{"id":"a","name":"a","address":"a:7000"},"vm":{"pid":7},"inode":12}   `)
	f.Add(`{"node":{"id":"a"},"inode":"twelve"}`)
	f.Add(`{"node":{"id":"a","na`)
	f.Add(strings.Repeat(" ", maxOwnerFile) + "{}")
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), state.OwnerFile)
		must(t, os.WriteFile(path, []byte(text), 0o600))
		file, err := os.Open(path)
		must(t, err)
		defer file.Close()
		record, length, err := readOwner(file)
		if err != nil || length != min(len(text), maxOwnerFile) {
			t.Fatalf("read %d of %d bytes: %v", length, len(text), err)
		}
		if json.Unmarshal([]byte(text[:length]), new(ownerRecord)) != nil && record != (ownerRecord{}) {
			t.Errorf("a damaged file gave %+v", record)
		}
	})
}
