//go:build linux

package tenant

import (
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

func onlyHome(name string) (string, bool) { return "", name == "HOME" }

var listings = map[string][]string{
	// Bash before 5.2 prints a newline inside double quotes.
	"U0022\n\x00Aalias a='b\nc'\\''d'\n\x00Vdeclare -- A=\"x\\\"\ndeclare -- B\"\ndeclare -r C=$'\\'\\n'\ndeclare -x HOME=\"/\"\n" +
		"declare -- unset\ndeclare -arx D=([0]=\"'\")\n\x00Ff\nf () \n{ \n    echo it\\'s # \"\n}\n\x00E": {
		"umask=umask 0022", "alias a=alias a='b\nc'\\''d'", "variable A=A=\"x\\\"\ndeclare -- B\"", `variable C=C=$'\'\n'`,
		`variable D=declare -ax D=([0]="'")`, "function f=f () \n{ \n    echo it\\'s # \"\n}\n",
	},
	"Aa='b'\n'c=d'\n\x00VA='$'\"'\"'\\'\nHOME='/'\nB='\n'\n\x00E": {
		"alias a=alias a='b'", "alias c=alias 'c=d'", `variable A=A='$'"'"'\'`, "variable B=B='\n'",
	},
	"VBIG='" + strings.Repeat("\n", wire.MaxShellEntry) + "'\nA='1'\n\x00E": {"variable BIG", "variable A=A='1'"},
}

func TestListDefinitions(t *testing.T) {
	for listing, want := range listings {
		if got, ok := listDefinitions(strings.NewReader(listing), onlyHome); !ok || !slices.Equal(got, want) {
			t.Errorf("%.200q gives %.200q and %v, want %q", listing, got, ok, want)
		}
		if _, ok := listDefinitions(strings.NewReader(listing[:len(listing)-1]), onlyHome); ok {
			t.Errorf("%.200q is accepted without its end", listing)
		}
	}
}

func FuzzListDefinitions(f *testing.F) {
	for listing := range listings {
		f.Add(listing[:min(len(listing), 300)])
	}
	f.Fuzz(func(t *testing.T, listing string) {
		definitions, _ := listDefinitions(strings.NewReader(listing), onlyHome)
		for _, entry := range definitions {
			if strings.Contains(entry, "\x00") || len(entry) > wire.MaxShellEntry && strings.Contains(entry, "=") {
				t.Errorf("got %.80q", entry)
			}
		}
	})
}
