package protocol

import (
	"slices"
	"testing"
)

func TestMatchHost(t *testing.T) {
	names := []string{"a.test", "b.a.test", "c.b.a.test", "ba.test", "a.test.evil", ".a.test", "A.test", "10.0.0.1", "*.a.test", ""}
	for pattern, want := range map[string][]string{"a.test": names[:1], "*.a.test": names[1:3], "*": names[:5]} {
		got := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !MatchHost(pattern, name) })
		if !slices.Equal(got, want) {
			t.Errorf("%s matches %q, want %q", pattern, got, want)
		}
	}
}
