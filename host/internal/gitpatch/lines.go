package gitpatch

import (
	"cmp"
	"slices"
)

// A span is the lines from start to just before end.
type span struct{ start, end int }

func (s span) len() int { return s.end - s.start }

// An edit replaces some lines of the old file, a, with some of the new file, b.
type edit struct{ a, b span }

// A match is a line of a that stays, and its place in b.
type match struct{ a, b int }

const (
	// maxDistance is the most lines that the search for a shortest edit adds and removes. Its memory is the square of this.
	maxDistance = 1024
	// A comparison may take baseSteps, and stepsPerLine more for each line.
	baseSteps, stepsPerLine = maxDistance * maxDistance, 64
)

// diffLines returns edits that turn a into b, in order. Its time is nearly linear in the number of lines:
// once its steps are used up, it replaces each remaining stretch whole, which is correct but not the shortest.
func diffLines(a, b [][]byte) []edit {
	if len(a) == 0 || len(b) == 0 {
		return []edit{{span{0, len(a)}, span{0, len(b)}}}
	}
	numbers := map[string]int{}
	d := differ{a: numberLines(a, numbers), b: numberLines(b, numbers), steps: baseSteps + stepsPerLine*(len(a)+len(b))}
	d.compare(span{0, len(a)}, span{0, len(b)})
	return d.edits
}

// numberLines gives equal lines the same number.
func numberLines(lines [][]byte, numbers map[string]int) []int {
	numbered := make([]int, len(lines))
	for i, line := range lines {
		n, seen := numbers[string(line)]
		if !seen {
			n = len(numbers)
			numbers[string(line)] = n
		}
		numbered[i] = n
	}
	return numbered
}

type differ struct {
	a, b  []int
	steps int // how many are left
	edits []edit
}

// compare finds the edits within one stretch of the two files.
func (d *differ) compare(a, b span) {
	for a.len() > 0 && b.len() > 0 && d.a[a.start] == d.b[b.start] {
		a.start++
		b.start++
	}
	for a.len() > 0 && b.len() > 0 && d.a[a.end-1] == d.b[b.end-1] {
		a.end--
		b.end--
	}
	if a.len() == 0 && b.len() == 0 {
		return
	}
	var matches []match
	if a.len() > 0 && b.len() > 0 && d.steps > 0 {
		if matches = d.uniqueMatches(a, b); len(matches) == 0 {
			matches = d.shortestEdit(a, b)
		}
	}
	if len(matches) == 0 {
		d.edits = append(d.edits, edit{a, b})
		return
	}
	for _, m := range matches {
		d.compare(span{a.start, m.a}, span{b.start, m.b})
		a.start, b.start = m.a+1, m.b+1
	}
	d.compare(a, b)
}

// uniqueMatches returns the longest series of lines that occur once on each side, and in the same order on both.
// This is the step of a patience diff.
func (d *differ) uniqueMatches(a, b span) []match {
	d.steps -= 4 * (a.len() + b.len())
	type places struct{ inA, inB, lastB int }
	lines := make(map[int]places, a.len())
	for _, line := range d.a[a.start:a.end] {
		lines[line] = places{inA: lines[line].inA + 1}
	}
	for j := b.start; j < b.end; j++ {
		if p, ok := lines[d.b[j]]; ok {
			lines[d.b[j]] = places{p.inA, p.inB + 1, j}
		}
	}
	type link struct {
		match
		previous *link
	}
	var ends []*link // for each length, the series of that length that ends earliest in b
	for i := a.start; i < a.end; i++ {
		p := lines[d.a[i]]
		if p.inA != 1 || p.inB != 1 {
			continue
		}
		n, _ := slices.BinarySearchFunc(ends, p.lastB, func(l *link, j int) int { return cmp.Compare(l.b, j) })
		if n == len(ends) {
			ends = append(ends, nil)
		}
		ends[n] = &link{match: match{i, p.lastB}}
		if n > 0 {
			ends[n].previous = ends[n-1]
		}
	}
	if len(ends) == 0 {
		return nil
	}
	matches := make([]match, len(ends))
	for n, l := len(ends)-1, ends[len(ends)-1]; l != nil; n, l = n-1, l.previous {
		matches[n] = l.match
	}
	return matches
}

// shortestEdit returns the lines that a shortest edit keeps, by Myers's algorithm. It returns none if it gives up.
func (d *differ) shortestEdit(a, b span) []match {
	// rounds[n][i] is how far into a an edit gets that removes i lines and adds n-i.
	var rounds [][]int
	for n := 0; n <= maxDistance && d.steps > 0; n++ {
		reach := make([]int, n+1)
		for i := range reach {
			x, _ := lastStep(rounds, n, i)
			y := x + n - 2*i
			for d.steps--; d.steps > 0 && x < a.len() && y < b.len() && d.a[a.start+x] == d.b[b.start+y]; d.steps-- {
				x++
				y++
			}
			reach[i] = x
			if x == a.len() && y == b.len() {
				return keptLines(append(rounds, reach), i, match{a.start, b.start})
			}
		}
		rounds = append(rounds, reach)
	}
	return nil
}

// lastStep returns how far into a the best edit for rounds[n][i] is right after its last removal or addition,
// and the place in the previous round from which it came.
func lastStep(rounds [][]int, n, i int) (x, from int) {
	switch {
	case n == 0:
		return 0, 0
	case i == 0 || i < n && rounds[n-1][i] > rounds[n-1][i-1]:
		return rounds[n-1][i], i
	default:
		return rounds[n-1][i-1] + 1, i - 1
	}
}

// keptLines follows an edit back from place i of the last round.
func keptLines(rounds [][]int, i int, origin match) (matches []match) {
	for n, reach := range slices.Backward(rounds) {
		start, from := lastStep(rounds, n, i)
		for x := reach[i] - 1; x >= start; x-- {
			matches = append(matches, match{origin.a + x, origin.b + x + n - 2*i})
		}
		i = from
	}
	slices.Reverse(matches)
	return matches
}
