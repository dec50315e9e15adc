package gitignore

import (
	"errors"
	"strings"
	"testing"
)

// The tests of package treecopy compare this package with git itself.

func TestStarsTakeNoExponentialTime(t *testing.T) {
	patterns := Parse(strings.Repeat("*a", 100) + "b\n" + strings.Repeat("**/a*/", 100) + "b\n")
	path := strings.Split(strings.Repeat("a/", 250)+strings.Repeat("a", 255), "/")
	if _, matched := patterns.Match(path, false); matched {
		t.Error("a path with no b matched")
	}
}

// indexOf returns an index of version 4 whose paths each add a letter to the previous path.
func indexOf(letters string) []byte {
	index := []byte{'D', 'I', 'R', 'C', 0, 0, 0, 4, 0, 0, 0, byte(len(letters))}
	for i := range letters {
		index = append(append(index, make([]byte, 60)...), 0, byte(i+1), 0, letters[i], 0)
	}
	return append(index, make([]byte, 20)...)
}

func TestIndexHasALimit(t *testing.T) {
	index, err := ParseIndex(indexOf("a/b"), 1000)
	if err != nil || !index.Tracks("a/b") || index.Tracks("b") {
		t.Fatalf("got %+v and %v", index, err)
	}
	if _, err := ParseIndex(indexOf("a/b"), index.Size-1); !errors.Is(err, ErrIndexTooLarge) {
		t.Errorf("over the limit, got %v", err)
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(indexOf("a/b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		index, _ := ParseIndex(data, 1000)
		for _, path := range index.paths {
			if !index.Tracks(path) || index.Size > 1000 {
				t.Errorf("got %+v", index)
			}
		}
	})
}

// Whatever a file holds, a last line that names a path decides about that path.
func FuzzPatterns(f *testing.F) {
	f.Add("\ufeff**/[!a-c[:digit:]]?\\ \r\n!a/**/\n", "a/b")
	f.Fuzz(func(t *testing.T, text, name string) {
		path := strings.Split(name, "/")
		Parse(text).Match(path, true)
		if strings.ContainsAny(name, "\r\n") || strings.Contains("/"+name+"/", "//") {
			return
		}
		var line []byte
		for _, c := range []byte(name) {
			line = append(line, '\\', c)
		}
		if ignored, _ := Parse(text+"\n/"+string(line)).Match(path, false); !ignored {
			t.Errorf("%q is not ignored", name)
		}
	})
}
