package steps

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

var hash = strings.Repeat("ab", 32)

func TestTranslate(t *testing.T) {
	d, err := Translate(Base{User: "user"}, []Step{
		{Type: "RUN", Args: []string{"a <<b"}},
		{Type: "ENV", Args: []string{"A", "$B/${C:-d}\n", "E", "$(f)"}},
		{Type: "USER", Args: []string{"root"}, Force: true},
		{Type: "WORKDIR", Args: []string{"app"}, Force: true},
		{Type: "RUN", Args: []string{"g", "other"}, Force: true},
	})
	const want = `FROM template-base
USER user
RUN ["/bin/sh","-c","cd \u0026\u0026 exec \"$@\"","sh","/bin/bash","-l","-c","a \u003c\u003cb"]
ARG WAXVM_LF
ENV A="$B/${C:-d}${WAXVM_LF}" E="\$(f)"
WORKDIR "/app"
USER other
RUN ["/bin/bash","-l","-c","g"]
USER root
`
	if err != nil || d.String() != want || d.RerunFrom != 6 || d.Lines[7].Step != 5 {
		t.Errorf("got %v, and:\n%s", err, d)
	}
}

func TestWithoutPattern(t *testing.T) {
	for source, want := range map[string]string{"a/b": "a/b", "./a/": "a", "*.py": ".", "a/**/b": "a", "a/b?/c": "a", "a/{b,c}": "a", "": "."} {
		if got := withoutPattern(source); got != want {
			t.Errorf("%q starts in %q, want %q", source, got, want)
		}
	}
}

// Whatever a step's text is, Docker's parser finds the same instructions, and gets that text back.
func FuzzTranslate(f *testing.F) {
	for _, text := range []string{"plain", "a\nRUN b\r\n", `\`, `"'\\ \$ `, "<<EOF", "# escape=`", "$ ${ ${a $(b)", "--from=x", "../a", "é\u2028\v"} {
		f.Add(text, text)
		f.Add(text, "")
	}
	f.Fuzz(func(t *testing.T, text, user string) {
		steps := []Step{
			{Type: "COPY", Args: []string{text, text, user}, FilesHash: hash},
			{Type: "WORKDIR", Args: []string{"/" + text}},
			{Type: "ENV", Args: []string{"NAME", text}},
			{Type: "RUN", Args: []string{text, user}},
		}
		d, err := Translate(Base{}, steps)
		if err != nil || !utf8.ValidString(text) { // JSON has only UTF-8
			if text == "plain" && user == "" {
				t.Fatal(err)
			}
			return
		}
		parsed, err := parser.Parse(strings.NewReader(d.String()))
		if err != nil || len(parsed.AST.Children) != len(d.Lines) {
			t.Fatalf("got %v for:\n%s", err, d)
		}
		last := map[string][]string{} // the arguments of the last instruction of each kind
		for _, node := range parsed.AST.Children {
			last[node.Value] = nil
			for word := node.Next; word != nil; word = word.Next {
				last[node.Value] = append(last[node.Value], word.Value)
			}
		}
		value, _, err := shell.NewLex('\\').ProcessWord(last["ENV"][1], shell.EnvsFromSlice([]string{"WAXVM_LF=\n", "WAXVM_CR=\r"}))
		if !slices.Equal(last["RUN"], []string{"/bin/bash", "-l", "-c", text}) || err != nil || value != text && !variableUse.MatchString(text) {
			t.Errorf("%q became %q and %q, with %v", text, last["RUN"], value, err)
		}
	})
}
