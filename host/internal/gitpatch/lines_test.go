package gitpatch

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// checkEdits checks that the edits turn a into b, and returns how many lines they remove and add.
func checkEdits(t *testing.T, a, b [][]byte) (changed int) {
	t.Helper()
	var result [][]byte
	next := 0
	for _, e := range diffLines(a, b) {
		if result = append(result, a[next:e.a.start]...); len(result) != e.b.start {
			t.Fatalf("the edit %v comes after %d lines", e, len(result))
		}
		result, next = append(result, b[e.b.start:e.b.end]...), e.a.end
		changed += e.a.len() + e.b.len()
	}
	if !slices.EqualFunc(append(result, a[next:]...), b, bytes.Equal) {
		t.Fatal("the edits give another file")
	}
	return changed
}

func numbered(n int, number func(i int) int) (lines [][]byte) {
	for i := range n {
		lines = append(lines, []byte(strconv.Itoa(number(i))))
	}
	return lines
}

func FuzzDiffLines(f *testing.F) {
	f.Add([]byte("abcabba"), []byte("cbabac"))
	f.Add([]byte("aabb"), []byte("bbaabbaa"))
	f.Add([]byte(""), []byte("a"))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		checkEdits(t, slices.Collect(slices.Chunk(a, 1)), slices.Collect(slices.Chunk(b, 1)))
	})
}

// A quadratic comparison of these files would take hours.
func TestLargeFiles(t *testing.T) {
	const n = 200_000
	random := rand.New(rand.NewPCG(1, 2))
	bits := func(int) int { return random.IntN(2) }
	distinct, repetitive := numbered(n, func(i int) int { return i }), numbered(n, bits)
	withEvery := func(nth int, lines [][]byte) [][]byte {
		lines = slices.Clone(lines)
		for i := 0; i < n; i += nth {
			lines[i] = []byte("changed")
		}
		return lines
	}
	for name, c := range map[string]struct {
		a, b [][]byte
		most int
	}{
		"many changes":           {distinct, withEvery(10, distinct), 2 * n / 10},
		"no unique lines":        {repetitive, withEvery(1000, repetitive), 2 * n / 1000},
		"unrelated":              {repetitive, numbered(n, bits), 2 * n},
		"reversed":               {distinct, numbered(n, func(i int) int { return n - i }), 2 * n},
		"one unique line a step": {numbered(n, func(i int) int { return i/2 + i%2*2 }), numbered(n, func(i int) int { return []int{-1, i / 2}[i%2] }), 2 * n},
	} {
		if changed := checkEdits(t, c.a, c.b); changed > c.most {
			t.Errorf("%s: %d lines changed, want at most %d", name, changed, c.most)
		}
	}
}
