// Package gitignore matches paths against patterns as git does, and lists the paths that git's index tracks.
// Its input is untrusted: matching takes at most the product of the lengths of the pattern and the path.
//
// As in git, patterns and paths are bytes, so "?" matches one byte of a multi-byte character.
package gitignore

import (
	"slices"
	"strings"
)

// A Pattern is one line of an ignore file.
type Pattern struct {
	negated, dirOnly bool
	anchored         bool   // the pattern matches a whole path, and not just its last element
	globs            []glob // one for each element of the path; nil stands for "**"
}

// A glob matches one element of a path. Each of its items accepts one byte, but nil stands for "*".
type glob []func(byte) bool

// Patterns are the patterns of one file. The last that matches a path decides.
type Patterns []Pattern

// Parse reads an ignore file. Like git, it drops the patterns that are malformed.
func Parse(text string) (patterns Patterns) {
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if strings.HasPrefix(line, "#") {
			continue
		}
		if p, ok := ParsePattern(trimSpaces(strings.TrimSuffix(line, "\r"))); ok {
			patterns = append(patterns, p)
		}
	}
	return patterns
}

// trimSpaces removes the spaces at the end of a line, unless a backslash escapes them.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

// ParsePattern reads one pattern. It returns false if the pattern is empty, ends in a backslash, or has a
// malformed bracket.
func ParsePattern(text string) (p Pattern, ok bool) {
	text, p.negated = strings.CutPrefix(text, "!")
	text, p.dirOnly = strings.CutSuffix(text, "/")
	p.anchored = strings.Contains(text, "/")
	if text = strings.TrimPrefix(text, "/"); text == "" {
		return p, false
	}
	for more := true; more; {
		var g glob
		if g, text, more, ok = parseGlob(text); !ok {
			return p, false
		}
		isDoubleStar := len(g) > 1 && !slices.ContainsFunc(g, func(item func(byte) bool) bool { return item != nil })
		switch {
		case !isDoubleStar || !p.anchored:
			p.globs = append(p.globs, g)
		case more:
			p.globs = append(p.globs, nil)
		default: // "dir/**" matches all that is in dir, but not dir itself
			p.globs = append(p.globs, glob{nil}, nil)
		}
	}
	return p, true
}

// parseGlob reads text up to a slash. more reports whether it found one.
func parseGlob(text string) (g glob, rest string, more, ok bool) {
	g = glob{}
	for text != "" {
		c, accepts := text[0], (func(byte) bool)(nil)
		switch text = text[1:]; c {
		case '*':
		case '?':
			accepts = func(byte) bool { return true }
		case '[':
			if accepts, text = parseBracket(text); accepts == nil {
				return nil, "", false, false
			}
		case '\\':
			if text == "" {
				return nil, "", false, false
			}
			c, text = text[0], text[1:]
			fallthrough
		default:
			if c == '/' {
				return g, text, true, true
			}
			accepts = func(b byte) bool { return b == c }
		}
		g = append(g, accepts)
	}
	return g, "", false, true
}

// classes gives each class that a bracket can name, as the first and last bytes of its ranges.
var classes = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
	"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
}

// parseBracket reads what follows a "[", up to and including the "]". It returns nil if that is malformed.
func parseBracket(text string) (accepts func(byte) bool, rest string) {
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		text = text[1:]
	}
	next := func() (c byte) {
		if text = strings.TrimPrefix(text, `\`); text != "" {
			c, text = text[0], text[1:]
		}
		return c
	}
	var ranges []byte // the first and last byte of each
	for text != "" && (text[0] != ']' || ranges == nil) {
		const window = 64 // longer than the name of any class
		if inside, _, closed := strings.Cut(text[:min(len(text), window)], "]"); closed && len(inside) > 2 &&
			strings.HasPrefix(inside, "[:") && strings.HasSuffix(inside, ":") {
			class, known := classes[inside[2:len(inside)-1]]
			if !known {
				return nil, ""
			}
			ranges, text = append(ranges, class...), text[len(inside)+1:]
			continue
		}
		first := next()
		last := first
		if len(text) > 1 && text[0] == '-' && text[1] != ']' {
			text = text[1:]
			last = max(first, next())
		}
		ranges = append(ranges, first, last)
	}
	if text == "" {
		return nil, ""
	}
	return func(b byte) bool {
		for i := 0; i < len(ranges); i += 2 {
			if ranges[i] <= b && b <= ranges[i+1] {
				return !negated
			}
		}
		return negated
	}, text[1:]
}

// Anchored returns the patterns that have a slash, and so say where they apply.
func (patterns Patterns) Anchored() Patterns {
	return slices.DeleteFunc(slices.Clone(patterns), func(p Pattern) bool { return !p.anchored })
}

// Match reports whether the patterns ignore a path, given as its elements, and whether any pattern matches it.
// It does not consider the path's parent directories.
func (patterns Patterns) Match(path []string, isDir bool) (ignored, matched bool) {
	for _, p := range slices.Backward(patterns) {
		if (isDir || !p.dirOnly) && p.matches(path) {
			return !p.negated, true
		}
	}
	return false, false
}

func (p Pattern) matches(path []string) bool {
	if !p.anchored {
		return p.globs[0].matches(path[len(path)-1])
	}
	return matchWithStars(len(p.globs), len(path),
		func(i int) bool { return p.globs[i] == nil }, func(i, j int) bool { return p.globs[i].matches(path[j]) })
}

func (g glob) matches(name string) bool {
	return matchWithStars(len(g), len(name), func(i int) bool { return g[i] == nil }, func(i, j int) bool { return g[i](name[j]) })
}

// matchWithStars matches a pattern of n items against a text of m items. A star matches any run of items. After a
// mismatch, only the latest star takes more of the text, because earlier stars can gain nothing by doing so.
func matchWithStars(n, m int, isStar func(i int) bool, accepts func(i, j int) bool) bool {
	star, starEnd := -1, 0
	for i, j := 0, 0; i < n || j < m; {
		switch {
		case i < n && isStar(i):
			star, starEnd = i, j
			i++
		case i < n && j < m && accepts(i, j):
			i, j = i+1, j+1
		case star >= 0 && starEnd < m:
			starEnd++
			i, j = star+1, starEnd
		default:
			return false
		}
	}
	return true
}
