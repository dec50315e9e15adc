package gitpatch

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strings"
)

// writeEntry writes what turns one blob into another of the same type. Either may be nil.
func (p *patch) writeEntry(before, after *blob) {
	from, to := cmp.Or(before, after), cmp.Or(after, before)
	sameData := bytes.Equal(before.bytes(), after.bytes())
	if before != nil && after != nil && sameData && from.path == to.path && from.mode == to.mode {
		return
	}
	p.started = true
	fmt.Fprintf(p.out, "diff --git %s %s\n", quote("a/"+from.path), quote("b/"+to.path))
	unchangedMode := ""
	switch {
	case before == nil:
		fmt.Fprintf(p.out, "new file mode %s\n", to.mode)
	case after == nil:
		fmt.Fprintf(p.out, "deleted file mode %s\n", from.mode)
	case from.mode != to.mode:
		fmt.Fprintf(p.out, "old mode %s\nnew mode %s\n", from.mode, to.mode)
	default:
		unchangedMode = " " + to.mode
	}
	if from.path != to.path {
		fmt.Fprintf(p.out, "rename from %s\nrename to %s\n", quote(from.path), quote(to.path))
	}
	if sameData && before != nil && after != nil {
		return
	}
	fmt.Fprintf(p.out, "index %s..%s%s\n", objectID(before), objectID(after), unchangedMode)
	switch {
	case sameData: // an empty file is added or removed
	case isText(before.bytes()) && isText(after.bytes()):
		fmt.Fprintf(p.out, "--- %s\n+++ %s\n", label("a/", before), label("b/", after))
		writeHunks(p.out, before.bytes(), after.bytes())
	default:
		writeBinary(p.out, before.bytes(), after.bytes())
	}
}

// objectID returns the name of a blob in a repository that uses SHA-1.
func objectID(b *blob) string {
	if b == nil {
		return strings.Repeat("0", 2*sha1.Size)
	}
	hash := sha1.New()
	fmt.Fprintf(hash, "blob %d\x00", b.data.Len())
	hash.Write(b.bytes())
	return hex.EncodeToString(hash.Sum(nil))
}

// label returns the name for a "---" or "+++" line. A tab marks the end of a name that has spaces.
func label(prefix string, b *blob) string {
	if b == nil {
		return "/dev/null"
	}
	if strings.Contains(b.path, " ") {
		return quote(prefix+b.path) + "\t"
	}
	return quote(prefix + b.path)
}

// quote returns a name as git writes it. A name with anything but printable ASCII becomes a string literal of C.
func quote(name string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var escaped strings.Builder
	for _, c := range []byte(name) {
		if i := strings.IndexByte(special, c); i >= 0 {
			escaped.WriteString(`\` + letters[i:i+1])
		} else if c < ' ' || c > '~' {
			fmt.Fprintf(&escaped, `\%03o`, c)
		} else {
			escaped.WriteByte(c)
		}
	}
	// Git itself doesn't quote a directory that ends in a space, but some of its releases then can't parse the header.
	if escaped.Len() == len(name) && !strings.Contains(name, " /") {
		return name
	}
	return `"` + escaped.String() + `"`
}
