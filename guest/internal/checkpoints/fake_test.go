//go:build linux

package checkpoints

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/waxvm/waxvm/guest/internal/btrfs"
	"github.com/waxvm/waxvm/guest/internal/records"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

const mib = 1 << 20

// A tree is a fake snapshot. It has each file's size.
type tree struct {
	files map[string]int64
	btrfs.Generations
}

// A fakeVolume has 1000 MiB. A file takes its space for as long as any tree has it.
type fakeVolume struct {
	mu         sync.Mutex
	trees      map[uint64]*tree
	staged     *tree
	generation uint64
}

func (v *fakeVolume) change(do func(files map[string]int64)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.generation++
	do(v.trees[live].files)
	v.trees[live].Changed = v.generation
}

func (v *fakeVolume) files(number uint64) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Sorted(maps.Keys(v.trees[number].files))
}

func (v *fakeVolume) clone(number uint64) *tree {
	v.generation++
	return &tree{maps.Clone(v.trees[number].files), btrfs.Generations{Created: v.generation, Changed: v.trees[number].Changed}}
}

func (v *fakeVolume) List() ([]uint64, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Sorted(maps.Keys(v.trees))[1:], nil
}

func (v *fakeVolume) Take(number uint64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.trees[number] != nil {
		return fs.ErrExist
	}
	v.trees[number] = v.clone(live)
	return nil
}

func (v *fakeVolume) Drop(number uint64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.trees, number)
	return nil
}

func (v *fakeVolume) Generations(number uint64) (btrfs.Generations, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.trees[number] == nil {
		return btrfs.Generations{}, fs.ErrNotExist
	}
	return v.trees[number].Generations, nil
}

func (v *fakeVolume) Space() (free, promised, total int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	all := map[string]int64{}
	for _, t := range v.trees {
		maps.Copy(all, t.files)
	}
	free = 1000 * mib
	for _, size := range all {
		free -= size
	}
	return free, 0, 1000 * mib
}

func (v *fakeVolume) StageUndo(_, snapshot uint64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.staged = v.clone(snapshot)
	return nil
}

func (v *fakeVolume) settleUndo() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.trees[live] = v.staged
}

func (*fakeVolume) Path(number uint64) string { return fmt.Sprint(number) }
func (*fakeVolume) Reclaim() error            { return nil }

// A guest has real records, and a fake volume.
type guest struct {
	*Keeper
	t      *testing.T
	dir    string
	volume *fakeVolume
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newGuest(t *testing.T, limit int) *guest {
	g := &guest{t: t, dir: t.TempDir(), volume: &fakeVolume{trees: map[uint64]*tree{live: {files: map[string]int64{}}}}}
	g.boot(limit)
	t.Cleanup(g.crash)
	return g
}

func (g *guest) boot(limit int) {
	g.Keeper = must(Open(must(records.Open(g.dir)), g.volume, limit, func(string, ...any) {}))
}

func (g *guest) crash() {
	g.Close()
	g.records.Close()
}

// start starts a call, and returns the function that ends it.
func (g *guest) start(id string) (end func() *pb.Result) {
	record := must(g.records.Begin([]byte(id), new(pb.Command)))
	call := g.Begin(record)
	return func() *pb.Result {
		result := new(pb.Result)
		return must(result, call.End(result, func() error { return g.records.End(record, result, nil) }))
	}
}

func (g *guest) write(name string, size int64) {
	g.volume.change(func(files map[string]int64) { files[name] = size })
}

func (g *guest) undo(id, target string) {
	undo := must(g.PrepareUndo([]byte(target), []byte(id)))
	defer undo.Release()
	must(undo.Commit(g.volume.settleUndo))
}

func (g *guest) record(id string) *records.Record { return must(g.records.Find([]byte(id), 0)) }
