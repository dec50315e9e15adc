package mcpserver

import (
	"strings"
	"testing"
)

func TestEdit(t *testing.T) {
	for _, c := range []struct {
		file, old, new string
		all            bool
		want, refusal  string
	}{
		{file: "a\xff b\n", old: "b", new: "c\nd", want: "a\xff c\nd\n"},
		{file: "a\r\nb\r\n", old: "a\nb", new: "c\nd\r\ne", want: "c\r\nd\r\ne\r\n"},
		{file: "a\r\nb\r\n", old: "b", new: "c\nd", want: "a\r\nc\r\nd\r\n"},
		{file: "a\r\nb", old: "\nb", new: "", want: "a"},
		{file: "a\nb\r\nc\nd\r\n", old: "b\nc\nd", new: "x\ny", want: "a\nx\r\ny\r\n"},
		{file: "a\r\nb\nc\n", old: "b\nc", new: "x\ny", want: "a\r\nx\ny\n"},
		{file: "a\r\nb\r\n", old: "\r\n", new: "\n", all: true, want: "a\nb\n"},
		{file: "aa\r\na", old: "a", new: "b", all: true, want: "bb\r\nb"},
		{file: "a\r\nb a\nb", old: "a\nb", new: "c", refusal: "first on line 1 and last on line 2"},
		{file: "aaa", old: "aa", new: "b", refusal: "more than once"},
		{file: "a", old: "", new: "b", refusal: "is empty"},
		{file: "a", old: "a", new: "a", refusal: "the same"},
		{file: strings.Repeat("a", 9000), old: "a", new: strings.Repeat("b", 1000), all: true, refusal: "up to 8 MiB"},
		{file: strings.Repeat("a", maxEditSize) + "b", old: "b", refusal: "up to 8 MiB"},
	} {
		got, _, err := editArgs{Old: c.old, New: c.new, All: c.all}.apply(c.file)
		if got != c.want || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("in %.40q, %q to %.40q gives %.40q and %v, want %q", c.file, c.old, c.new, got, err, c.want+c.refusal)
		}
	}
}

// Apart from line endings, an edit is a plain replacement.
func FuzzEdit(f *testing.F) {
	f.Add("a\r\nb\r\r\na\nb", "a\nb", "c\n")
	f.Fuzz(func(t *testing.T, file, from, to string) {
		got, _, err := editArgs{Old: from, New: to, All: true}.apply(file)
		if !strings.Contains(from, "\r") {
			file = strings.ReplaceAll(file, "\r\n", "\n")
		}
		if want := strings.ReplaceAll(file, from, to); err == nil && strings.ReplaceAll(got, "\r", "") != strings.ReplaceAll(want, "\r", "") {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
