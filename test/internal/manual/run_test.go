//go:build linux

package manual

import "testing"

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		shown, printed string
		want           bool
	}{
		{"42\n", "42\n\n", true},
		{"42\n", "43\n", false},
		{"42\n", "42\n42\n", false},
		{"42\n", "warning\n42\n", false},
		{"a.c\n", "abc\n", false},
		{"dev  awake\n", "dev\t\tawake \n", true},
		{"boot 1038 ms\n", "boot 2.5s\n", true},
		{"at 2026-01-02 10:00:01 in 0123456789ab\n", "at 2027-03-04T11:12:13.5Z in ffffffffffff00\n", true},
		{"in …/app\n", "in /home/ada/app\n", true},
		{"in …/app\n", "in /home\n/app\n", false},
		{"…\ndone\n", "one\ntwo\ndone\n", true},
		{"…\ndone\n", "done\n", true},
		{"…\ndone\n", "undone\n", false},
	} {
		if got := matches(c.shown, c.printed); got != c.want {
			t.Errorf("matches(%q, %q) = %t", c.shown, c.printed, got)
		}
	}
}
