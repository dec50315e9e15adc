//go:build linux

package state

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host/internal/vmm"
)

// wantKept checks that reading a file from an earlier release loses none of its fields.
func wantKept[Record Session | Memory | Usage | vmm.Record](t *testing.T, path string, read Record) {
	t.Helper()
	old, err := os.ReadFile(path)
	now, _ := json.Marshal(read)
	if err != nil || len(fieldsOf(old)) < 5 {
		t.Fatalf("%s is %q (%v)", path, old, err)
	}
	unused := []string{"/format", "/boot/platform/kernel"}
	for name, want := range fieldsOf(old) {
		if got := fieldsOf(now)[name]; got != want && !slices.Contains(unused, name) {
			t.Errorf("%s has %s = %s, which reads as %s", path, name, want, got)
		}
	}
}

// fieldsOf flattens the objects in some JSON.
func fieldsOf(text json.RawMessage) map[string]string {
	var object map[string]json.RawMessage
	if json.Unmarshal(text, &object) != nil {
		return map[string]string{"": strings.Join(strings.Fields(string(text)), "")}
	}
	fields := map[string]string{}
	for name, value := range object {
		for rest, leaf := range fieldsOf(value) {
			fields["/"+name+rest] = leaf
		}
	}
	return fields
}

func TestEarlierFilesStillOpen(t *testing.T) {
	for _, dir := range []Dir{{OS, "testdata/format-1"}} {
		session, err := dir.Load()
		if err != nil {
			t.Fatal(err)
		}
		wantKept(t, dir.SessionFile(), session)
		usage, err := dir.Usage()
		if err != nil {
			t.Fatal(err)
		}
		wantKept(t, dir.usageFile(), usage)

		memory, err := dir.Memory()
		if err == nil || !strings.Contains(err.Error(), "the disk has changed") { // the only expected error, since the test data has no disk
			t.Errorf("the memory gives %v", err)
		}
		wantKept(t, dir.memoryFile(), memory)

		var record vmm.Record
		path := filepath.Join(dir.VM(), "vm.json")
		if text, _ := os.ReadFile(path); json.Unmarshal(text, &record) != nil || !reflect.DeepEqual(vmm.BootIn(dir.VM()), record.Boot) {
			t.Errorf("%s reads as %+v", path, record)
		}
		wantKept(t, path, record)
	}
}

func TestOnlyARecordWithAMoveNeedsFormat2(t *testing.T) {
	stored, dir := Dir{OS, "testdata/format-2"}, Dir{OS, t.TempDir()}
	record, err := stored.Load()
	if err != nil {
		t.Fatal(err)
	}
	wantKept(t, stored.SessionFile(), record)
	for move, want := range map[string]int{record.Move: 2, "": 1, "../upper": 0} { // the last is damaged
		record.Move = move
		if err := dir.Save(record); err != nil {
			t.Fatal(err)
		}
		if saved, err := dir.Load(); saved.Format != want {
			t.Errorf("with the move %q, the format is %d (%v), want %d", move, saved.Format, err, want)
		}
	}
}

func TestOnlyARecordWithAVolumeOrANewDiskNeedsFormat3(t *testing.T) {
	stored, dir := Dir{OS, "testdata/format-3"}, Dir{OS, t.TempDir()}
	record, err := stored.Load()
	if err != nil {
		t.Fatal(err)
	}
	wantKept(t, stored.SessionFile(), record)
	for has, want := range map[[2]bool]int{{true, false}: 3, {false, true}: 3, {false, false}: 1} {
		record.Volume, record.NewDisk = has[0], has[1]
		if err := dir.Save(record); err != nil {
			t.Fatal(err)
		}
		if saved, err := dir.Load(); saved.Format != want {
			t.Errorf("with a volume and a new disk %v, the format is %d (%v), want %d", has, saved.Format, err, want)
		}
	}
}

func TestARecordWithoutAnIDGetsAStableOne(t *testing.T) {
	first, err := Dir{OS, "testdata/format-1"}.Load()
	if err != nil {
		t.Fatal(err)
	}
	// Clients store IDs, so the derivation must never change.
	if want := "yldez3nx3gevf5oa2xvvnvofvj"; first.ID != want {
		t.Errorf("the ID is %q, want %q", first.ID, want)
	}
	if derivedID("format-1", first.Created.Add(1)) == first.ID || derivedID("other", first.Created) == first.ID {
		t.Error("another name or time gives the same ID")
	}
}
