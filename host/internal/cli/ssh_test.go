package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"mvdan.cc/sh/v3/shell"
)

func TestParseSSHArguments(t *testing.T) {
	for line, want := range map[string]string{
		"dev":                        "[] waxvm-default dev []",
		"root@dev ls -l --help":      "[] root dev [ls -l --help]",
		"-tt -L 1:h:2 dev -v top -b": "[-tt -L 1:h:2 -v] waxvm-default dev [top -b]",
		"-NL 1:h:2 -lL -oA=b dev":    "[-NL 1:h:2 -lL -oA=b] waxvm-default dev []",
		"--quiet a@b@dev -- -x y":    "[-q] a@b dev [-x y]",
		"-- dev -t":                  "[] waxvm-default dev [-t]",
		"-t":                         "no NAME given",
		"dev -L":                     `"-L" needs a value`,
		"@dev":                       `"" is not a user's name or number`,
		"dev --user root":            `unknown flag "--user"; the options are those of ssh`,
	} {
		parsed, err := parseSSHArguments(strings.Fields(line))
		got := fmt.Sprintf("%v %s %s %v", parsed.options, parsed.user, parsed.name, parsed.command)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func FuzzParseSSHArguments(f *testing.F) {
	f.Add("-t -L 1:h:2 root@dev -- ls -l")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		parsed, err := parseSSHArguments(args)
		if err == nil && !slices.Equal(parsed.command, args[len(args)-len(parsed.command):]) {
			t.Errorf("the command %q is not the end of %q", parsed.command, args)
		}
	})
}

func FuzzProxyCommand(f *testing.F) {
	for _, path := range []string{"/usr/bin/waxvm", "/a b/100%h", `/it's "$(x)" #\`, "/new\nline"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		command, err := proxyCommand([]string{path})
		if strings.Contains(command, "\n") {
			t.Errorf("%q has two lines", command)
		}
		if err != nil || !utf8.ValidString(path) { // the shell parser takes only UTF-8
			return
		}
		got, err := shell.Fields(strings.NewReplacer("%%", "%", "%h", "$(a) b").Replace(command), nil)
		if want := []string{path, "--", "$(a) b"}; !slices.Equal(got, want) {
			t.Errorf("%s runs %q (%v), want %q", command, got, err, want)
		}
	})
}
