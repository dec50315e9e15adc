//go:build linux

package checkpoints

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// TestRandomHistories has each call write a file with its own ID as the name. So a call is undone exactly if its file is missing.
func TestRandomHistories(t *testing.T) {
	const limit = 4
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			g, random := newGuest(t, limit), rand.New(rand.NewPCG(seed, 0))
			var changing, writers []string
			before := map[string][]string{}
			for i := range 60 {
				id := fmt.Sprint("call-", i)
				before[id] = g.volume.files(live)
				switch move := random.IntN(10); {
				case move < 3 && len(changing) > 0:
					target := changing[len(changing)-1-random.IntN(min(len(changing), limit))]
					g.undo(id, target)
					if got := g.volume.files(live); !slices.Equal(got, before[target]) {
						t.Fatalf("seed %d: undoing %s gave %q, want %q", seed, target, got, before[target])
					}
					changing = append(changing, id)
				case move < 5:
					if g.start(id)().GetChangedFiles() {
						t.Fatalf("seed %d: %s counts as having changed files", seed, id)
					}
				default:
					end := g.start(id)
					g.write(id, 0)
					if move == 5 {
						g.crash()
						g.boot(limit)
					} else {
						end()
					}
					changing, writers = append(changing, id), append(writers, id)
				}
				time.Sleep(time.Second)
				checkHistory(g, changing, writers, before)
			}
		})
	}
}

func checkHistory(g *guest, changing, writers []string, before map[string][]string) {
	for _, id := range writers {
		if undone := g.record(id).Undone; undone == slices.Contains(g.volume.files(live), id) {
			g.t.Fatalf("%s is undone: %v, though the files are %q", id, undone, g.volume.files(live))
		}
	}
	for i, id := range changing {
		span, release, err := g.Span([]byte(id), true)
		if i < len(changing)-g.limit {
			if oldest := changing[len(changing)-g.limit]; !errkind.NotFound.Matches(err) || !strings.Contains(err.Error(), strconv.Quote(oldest)) {
				g.t.Fatalf("%s: %v, want an error that names %s", id, err, oldest)
			}
			continue
		}
		old := must(strconv.ParseUint(must(span, err).Old, 10, 64))
		if got := g.volume.files(old); !slices.Equal(got, before[id]) {
			g.t.Fatalf("before %s, the files were %q, want %q", id, got, before[id])
		}
		release()
	}
	if snapshots := must(g.volume.List()); len(snapshots) > 3*g.limit {
		g.t.Fatalf("there are %d snapshots", len(snapshots))
	}
}

func TestSharedGenerationGoesBackAcrossUndos(t *testing.T) {
	g := newGuest(t, 10)
	for _, id := range []string{"a", "b", "c"} {
		end := g.start(id)
		g.write(id, 0)
		end()
	}
	g.undo("to-b", "b")
	end := g.start("d")
	g.write("d", 0)
	end()
	madeBefore := func(id string) uint64 {
		return must(g.volume.Generations(g.record(id).GetCheckpoint().GetBefore())).Created
	}
	for _, c := range []struct {
		id    string
		since bool
		want  string
	}{{"c", false, "c"}, {"c", true, "b"}, {"a", true, "a"}, {"to-b", false, "b"}, {"to-b", true, "b"}, {"d", true, "d"}} {
		span, release, err := g.Span([]byte(c.id), c.since)
		if must(span, err).Shared != madeBefore(c.want) {
			t.Errorf("%+v: the shared generation is %d, want %d", c, span.Shared, madeBefore(c.want))
		}
		release()
	}
}

func TestCallsThatOverlap(t *testing.T) {
	g := newGuest(t, 2)
	endLong := g.start("long")
	for _, id := range []string{"a", "b", "c"} {
		end := g.start(id)
		g.write(id, 0)
		if !end().GetOverlapped() {
			t.Errorf("%s did not overlap", id)
		}
	}
	if result := endLong(); !result.GetOverlapped() || !result.GetChangedFiles() {
		t.Errorf("the long call's result is %v", result)
	}
	if g.start("alone")().GetOverlapped() {
		t.Error("a call overlapped none")
	}
	g.crash()
	g.boot(2)
	if !g.Has(g.record("long")) || g.Has(g.record("b")) {
		t.Error("the checkpoints are not those of the calls that ended last")
	}
	g.undo("undo", "c")
	for id, want := range map[string]bool{"long": true, "b": false, "c": true, "alone": true, "undo": false} {
		if g.record(id).Undone != want {
			t.Errorf("%s is undone: %v", id, !want)
		}
	}
}

func TestCallsThatOverlapInACrash(t *testing.T) {
	g := newGuest(t, 5)
	g.start("alone")
	must(g.records.Begin([]byte("queued"), &pb.Command{Message: new("hello")}))
	must(g.records.Begin([]byte("service"), &pb.Command{Service: true}))
	g.crash()
	g.boot(5)
	g.start("first")
	g.start("second")
	g.crash()
	g.boot(5)
	for id, want := range map[string]bool{"alone": false, "first": true, "second": true} {
		if result := g.record(id).GetResult(); result.GetOverlapped() != want || !result.GetChangedFiles() {
			t.Errorf("the result of %s is %v", id, result)
		}
	}
}

func TestFillingTheDiskDropsTheOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuest(t, 10)
		g.write("first", 300*mib)
		g.write("second", 300*mib)
		for _, name := range []string{"first", "second"} {
			end := g.start(name)
			g.volume.change(func(files map[string]int64) { delete(files, name) })
			end()
		}
		_, release, err := g.Span([]byte("second"), false)
		must(0, err)
		end := g.start("fill")
		for i, want := range []string{"first second fill", "second fill", ""} {
			g.write(fmt.Sprint("new-", i), 310*mib)
			time.Sleep(time.Second)
			got := slices.DeleteFunc([]string{"first", "second", "fill"}, func(id string) bool { return !g.Has(g.record(id)) })
			if strings.Join(got, " ") != want {
				t.Errorf("after %d writes, %q have checkpoints, want %q", i+1, got, want)
			}
		}
		if warning := end().GetCheckpointWarning(); !strings.Contains(warning, "has no checkpoint") || !strings.Contains(warning, "3 oldest") {
			t.Errorf("the warning is %q", warning)
		}
		if left := must(g.volume.List()); len(left) != 2 {
			t.Errorf("while a diff runs, the snapshots are %v, want its two", left)
		}
		release()
		time.Sleep(time.Second)
		if left := must(g.volume.List()); len(left) != 0 {
			t.Errorf("a full disk keeps the snapshots %v", left)
		}
	})
}
