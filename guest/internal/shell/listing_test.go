//go:build linux

package shell

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var listings = map[string]listing{
	// Bash before 5.2 prints a newline inside double quotes.
	"U0022\n\x00Aalias a='b\nc'\\''d'\n\x00Vdeclare -- A=\"x\\\"\ndeclare -- B\"\ndeclare -r C=$'\\'\\n'\ndeclare -x HOME=\"/\\$\\n\n\"\n" +
		"declare -x OLDPWD\ndeclare -- IFS=\" \"\ndeclare -- unset\ndeclare -arx D=([0]=\"'\")\n\x00Ff\nf () \n{ \n    echo it\\'s # \"\n}\n\x00E": {
		env: []string{"HOME=/$\\n\n"},
		definitions: []string{
			"umask=umask 0022", "alias a=alias a='b\nc'\\''d'", "variable A=A=\"x\\\"\ndeclare -- B\"", `variable C=C=$'\'\n'`,
			`variable D=declare -ax D=([0]="'")`, "function f=f () \n{ \n    echo it\\'s # \"\n}\n",
		},
	},
	"Aa='b'\n'c=d'\n\x00Vexport HOME='/'\nexport LATER\nA='$'\"'\"'\\'\nHOME='/'\nB='\n'\n\x00E": {
		env:         []string{"HOME=/"},
		definitions: []string{"alias a=alias a='b'", "alias c=alias 'c=d'", `variable A=A='$'"'"'\'`, "variable B=B='\n'"},
	},
	"Vexport HUGE=" + strings.Repeat("x", maxEntry) + "\nBIG='" + strings.Repeat("\n", maxEntry) + "'\nA='1'\n\x00E": {
		definitions: []string{"variable A=A='1'"},
		tooLong:     []string{"HUGE", "variable BIG"},
	},
}

// scanning delivers text a byte at a time, so that every quote and escape spans two reads.
func scanning(text string) *scanner {
	return &scanner{Reader: bufio.NewReader(iotest.OneByteReader(strings.NewReader(text)))}
}

func TestParseListing(t *testing.T) {
	for text, want := range listings {
		got, complete := parseListing(scanning(text))
		if !complete || !slices.Equal(got.env, want.env) || !slices.Equal(got.definitions, want.definitions) || !slices.Equal(got.tooLong, want.tooLong) {
			t.Errorf("%.200q gives %.200q, %.200q, %.200q and %v", text, got.env, got.definitions, got.tooLong, complete)
		}
		if _, complete := parseListing(scanning(text[:len(text)-1])); complete {
			t.Errorf("%.200q is accepted without its end", text)
		}
	}
}

// This machine's shells are the reference for how shells quote.
func TestListingKeepsEveryByteOfAVariable(t *testing.T) {
	var every []byte
	for b := range 255 {
		every = append(every, byte(b+1))
	}
	for _, value := range []string{"", string(every), `a "b" $c $'d' \ \n '`, "é\u200b\n1\x017\\"} {
		for _, shell := range [][]string{{"bash", "declare -p", "C"}, {"bash", "declare -p", "C.UTF-8"}, {"sh", "export -p; set", "C"}} {
			cmd := exec.CommandContext(t.Context(), shell[0], "-c", shell[1])
			cmd.Env, cmd.Stderr = []string{"V=" + value, "W=next", "LC_ALL=" + shell[2]}, os.Stderr
			printed, err := cmd.Output()
			if err != nil {
				t.Fatal(err)
			}
			got, _ := parseListing(scanning("V" + string(printed) + "\x00E"))
			if env := byName(got.env); env["V"] != "V="+value || env["W"] != "W=next" {
				t.Errorf("%q: %q came back as %q, before %q", shell, value, env["V"], env["W"])
			}
		}
	}
}

func FuzzParseListing(f *testing.F) {
	for text := range listings {
		f.Add(text[:min(len(text), 400)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, _ := parseListing(scanning(text))
		for _, entry := range append(got.env, got.definitions...) {
			if len(entry) > maxEntry || !strings.Contains(entry, "=") {
				t.Errorf("got %.80q", entry)
			}
		}
		quoted := "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
		if strings.Contains(text, "\x00") || len(quoted) > maxPiece {
			return
		}
		in := scanning(quoted + "\nrest")
		command, _ := in.command()
		if rest, _ := in.command(); unquote(command) != text || rest != "rest" {
			t.Errorf("%q came back as %q, before %q", text, unquote(command), rest)
		}
	})
}
