package gitpatch

import (
	"fmt"
	"hash/maphash"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/waxvm/waxvm/host/internal/hosterr"
)

// nameEnd matches what may follow a name without changing it. NTFS ignores trailing dots and spaces, and takes what follows
// a colon as the name of a stream. Git's test for HFS+ ends a name at the first byte that is not UTF-8.
const nameEnd = `([. ]*(:|$)|[\x{fffd}-\x{ffff}])`

// These match one element of a folded path. The forms with a tilde are the short aliases that NTFS gives to long names.
var (
	gitDir     = regexp.MustCompile(`^(\.git|git~1)` + nameEnd)
	gitModules = regexp.MustCompile(`^(\.gitmodules|gitmod~[1-4]|` +
		`gi7eba~[1-9]|gi7eb~[1-9]\d|gi7e~[1-9]\d{2}|gi7~[1-9]\d{3}|gi~[1-9]\d{4}|g~[1-9]\d{5}|~[1-9]\d{6})` + nameEnd)
)

// forbidden reports whether a patch must leave out a clean, relative path. That is so if some file system would take it
// to be in ".git" or outside the directory. Git also refuses a whole patch for a link named ".gitmodules".
func forbidden(path string, isLink bool) bool {
	if path == "." || path[0] == '\\' {
		return true
	}
	for element := range strings.SplitSeq(fold(path), "/") {
		if element == ".." || gitDir.MatchString(element) || isLink && gitModules.MatchString(element) {
			return true
		}
	}
	return false
}

// fold gives one spelling to the paths that macOS or Windows take to be the same.
func fold(path string) string {
	var folded strings.Builder
	for rest := norm.NFD.String(path); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case r == utf8.RuneError:
			folded.WriteString(rest[:size])
		case r == '\\':
			folded.WriteByte('/')
		case r >= 0x200c && r <= 0x200f, r >= 0x202a && r <= 0x202e, r >= 0x206a && r <= 0x206f, r == 0xfeff: // HFS+ ignores these
		default:
			folded.WriteRune(unicode.ToLower(unicode.ToUpper(r)))
		}
		rest = rest[size:]
	}
	return folded.String()
}

// maxPaths bounds the memory of a pathSet. It counts the directories of the paths too.
const maxPaths = 1_000_000

// A pathSet refuses paths that contradict those that a patch already has. It holds only their hashes.
type pathSet struct {
	seeds [2]maphash.Seed
	facts map[[2]uint64]fact
}

// A fact is a set of things that are known about a path.
type fact uint8

const (
	named        fact = 1 << iota // an entry has this path
	leaf                          // the patch leaves a file or a link at this path
	parent                        // the patch leaves something below this path
	foldedLink                    // the patch leaves a link at a path that folds to this one
	foldedParent                  // the patch leaves something below a path that folds to this one
)

// add records the two sides of an entry. Either may be nil.
func (s *pathSet) add(before, after *blob) error {
	if before != nil && (after == nil || before.path != after.path) {
		if err := s.name(before.path); err != nil {
			return err
		}
	}
	if after == nil {
		return nil // git removes files before it makes any, so a removal never passes through a new link
	}
	if err := s.name(after.path); err != nil {
		return err
	}
	// A renamed file counts too: whatever the guest says of it, it may be a link in the user's directory.
	if s.nests(after.path, leaf, parent, true) || s.nests(fold(after.path), foldedLink, foldedParent, !after.isFile()) {
		return fmt.Errorf("with %.200q, the patch could write through a symbolic link; rename or remove the link", after.path)
	}
	return nil
}

// nests records that each directory of a path is a parent, and optionally that the path is a leaf.
// It reports whether that makes any path both.
func (s *pathSet) nests(path string, asLeaf, asParent fact, isLeaf bool) bool {
	if isLeaf && s.note(path, asLeaf)&asParent != 0 {
		return true
	}
	for end := strings.LastIndexByte(path, '/'); end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if known := s.note(path[:end], asParent); known&(asLeaf|asParent) != 0 {
			return known&asLeaf != 0
		}
	}
	return false
}

func (s *pathSet) name(path string) error {
	if len(s.facts) >= maxPaths {
		return fmt.Errorf("%w: a patch holds up to %d paths; choose a smaller directory", hosterr.ErrExhausted, maxPaths)
	}
	if s.note(path, named)&named != 0 {
		return fmt.Errorf("the guest sent a malformed diff, with %.80q twice", path)
	}
	return nil
}

// note adds a fact about a path, and returns what was known before.
func (s *pathSet) note(path string, f fact) fact {
	if s.facts == nil {
		s.seeds, s.facts = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, map[[2]uint64]fact{}
	}
	key := [2]uint64{maphash.String(s.seeds[0], path), maphash.String(s.seeds[1], path)}
	known := s.facts[key]
	s.facts[key] = known | f
	return known
}
