package textfile

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

const sampleEnv = `# a comment

PLAIN=two words
  export EXPORTED = spaced	
export=a name too
EMPTY=
ONLY_COMMENT= # nothing
URL=http://localhost/?a=b#part # the comment
UNEXPANDED=$HOME C:\new it's
SINGLE=' $x \n # "kept" '
DOUBLE="a\tb\n\"c\" \\ \$ \d" # the comment
LINES="one
two"
dotted.na-me=naïve 🕯
`

var sampleEntries = []string{
	"PLAIN=two words", "EXPORTED=spaced", "export=a name too", "EMPTY=", "ONLY_COMMENT=", "URL=http://localhost/?a=b#part",
	`UNEXPANDED=$HOME C:\new it's`, `SINGLE= $x \n # "kept" `, "DOUBLE=a\tb\n\"c\" \\ $ \\d", "LINES=one\ntwo", "dotted.na-me=naïve 🕯",
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEnvFileHoweverSaved(t *testing.T) {
	crlf := strings.ReplaceAll(sampleEnv, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":            sampleEnv,
		"no final newline": strings.TrimSuffix(sampleEnv, "\n"),
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(sampleEnv, "\n", "\r"),
		"BOM":              "\ufeff" + crlf,
		"joined":           strings.Replace(sampleEnv, "EMPTY", "\ufeffEMPTY", 1),
		"UTF-16LE":         inUTF16("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":         inUTF16("\ufeff"+crlf, binary.BigEndian),
		"UTF-16, no BOM":   inUTF16(sampleEnv, binary.LittleEndian),
	} {
		if got, err := parseEnvFile("f", []byte(text)); err != nil || !slices.Equal(got, sampleEntries) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestEnvFileKeepsBytes(t *testing.T) {
	got, err := parseEnvFile("f", []byte("A=caf\xe9\nB=\"\xff\""))
	if want := []string{"A=caf\xe9", "B=\xff"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEnvFileErrors(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\r\n\r\nsecret\r\n": "f:3: a name has no value",
		"A='1\n2'\n=secret":     "f:3: expected NAME=VALUE",
		"A: secret":             "f:1: expected NAME=VALUE",
		"#\nA=\"secret\nB=2\n":  `f:2: the value of A has no closing "`,
		"A='sec'ret":            "f:1: the value of A goes on after its closing '",
		"A=secret\x00":          "f:1: the value of A holds a NUL",
	} {
		_, err := parseEnvFile("f", []byte(text))
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q and no secret", text, err, want)
		}
	}
}

func TestEnvFileLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large.env")
	if err := os.WriteFile(path, []byte(strings.Repeat("\n", maxEnvFile+1)), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadEnv(path); err == nil || !strings.Contains(err.Error(), "large.env is over the limit") {
		t.Errorf("got %v", err)
	}
}

// Entries that are written back in double quotes parse to the same entries.
func FuzzEnvFile(f *testing.F) {
	f.Add([]byte(sampleEnv))
	f.Add([]byte(inUTF16("\ufeffA=1\r\n", binary.LittleEndian)))
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := parseEnvFile("f", data)
		if err != nil {
			return
		}
		var text strings.Builder
		for _, entry := range entries {
			name, value, _ := strings.Cut(entry, "=")
			text.WriteString(name + `="` + quote.Replace(value) + "\"\n")
		}
		if again, err := parseEnvFile("f", []byte(text.String())); err != nil || !slices.Equal(again, entries) {
			t.Errorf("%q reads back as %q, %v", entries, again, err)
		}
	})
}
