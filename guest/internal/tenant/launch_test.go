//go:build linux

package tenant

import (
	"slices"
	"testing"
)

func TestMergeEnv(t *testing.T) {
	for _, c := range []struct {
		name          string
		entries, want []string
	}{
		{"nothing", nil, nil},
		{"order is kept", []string{"B=1", "A=2"}, []string{"B=1", "A=2"}},
		{"the last wins", []string{"A=1", "B=2", "A=3"}, []string{"B=2", "A=3"}},
		{"a bare name unsets", []string{"A=1", "AB=2", "A", "C"}, []string{"AB=2"}},
		{"set again", []string{"A=1", "A", "A=2"}, []string{"A=2"}},
		{"empty is not unset", []string{"A=1", "A="}, []string{"A="}},
		{"bytes", []string{"a=1", "A=x=\xff\n"}, []string{"a=1", "A=x=\xff\n"}},
	} {
		if got := mergeEnv(c.entries); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
