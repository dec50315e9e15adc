//go:build linux

package manual

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// prelude comes before a page's commands.
const prelude = `
# waxvm routes each allowed name to the server at $SERVER, whose certificate is in $SERVER_CA.
waxvm() {
	local word before routes=()
	for word; do
		[[ $word != --allow=* ]] || { echo "write --allow RULE" >&2; return 1; }
		[[ $before != --allow || $1 == project ]] || [[ $WAXVM_KEY ]] || routes+=("--connect-to=$word:443=${SERVER:?}" "--upstream-ca=$SERVER_CA")
		before=$word
	done
	command waxvm "${@:1:1}" "${routes[@]}" "${@:2}"
}

# in_another_terminal LINES COMMAND starts a server in place of the last one, and returns once that has printed so many lines.
in_another_terminal() {
	local i line
	end_server
	exec 9< <(eval "exec $2" 2>&1)
	server=$!
	for ((i = 0; i < $1; i++)); do IFS= read -r line <&9 && echo "$line" || return; done
	cat <&9 >/dev/null 2>&1 &
}
end_server() { [[ -z $server ]] || { kill "$server" && wait "$server"; server=; }; }
trap end_server EXIT
`

// A step is what a reader does at once: one command, or one block if the page shows that block's output.
type step struct {
	script string
	prints string // what a comment "# prints" claims
	output string // the output that the page shows, from stdout and stderr together
}

// HasCommands reports whether RunCommands has anything to run.
func (p Page) HasCommands(t *testing.T) bool { return len(p.steps(t)) > 0 }

// steps returns the steps of the page's files and shell blocks, except for blocks with an exemption.
func (p Page) steps(t *testing.T) (steps []step) {
	for _, block := range p.Blocks {
		exempt := slices.ContainsFunc(p.Exemptions, func(e Exemption) bool { return e.Page == p.Path && strings.HasPrefix(block.Text, e.Start) })
		switch {
		case block.File != "":
			steps = append(steps, step{script: fmt.Sprintf("cat >%s <<'END_OF_FILE'\n%sEND_OF_FILE", block.File, block.Text)})
		case block.Language != "sh" || exempt:
		case block.Output == "":
			steps = append(steps, block.commands(t)...)
		default:
			var script strings.Builder
			for _, command := range block.commands(t) {
				script.WriteString(command.script + "\n")
			}
			steps = append(steps, step{script: "{\n" + script.String() + "} 2>&1", output: block.Output})
		}
	}
	return steps
}

// commands returns a step for each command of a shell block. Its script exits unless the command ends as its comment says.
func (b Block) commands(t *testing.T) (steps []step) {
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(b.Text), b.FirstLine())
	rig.Must(t, err)
	checks := 0
	for _, statement := range file.Stmts {
		var text strings.Builder
		rig.Must(t, syntax.NewPrinter().Print(&text, statement))
		script, succeeds := text.String(), "=="
		_, prints, checked := strings.Cut(script, "# prints ")
		switch {
		case checked:
			checks++
		case strings.Contains(script, "# fails"):
			succeeds = "!="
		case strings.Contains(script, "# keeps running"):
			quoted, err := syntax.Quote(script[:strings.LastIndex(script, "#")], syntax.LangBash)
			rig.Must(t, err)
			script = fmt.Sprint("in_another_terminal ", strings.Count(b.Output, "\n"), " ", quoted)
		}
		steps = append(steps, step{script: script + "\n(($? " + succeeds + " 0)) || exit 1", prints: strings.TrimSpace(prints)})
	}
	if want := strings.Count(b.Text, "# prints "); checks != want || checks > 0 && b.Output != "" {
		t.Errorf("a comment \"# prints\" must belong to a command, in a block whose output is not shown:\n%s", b.Text)
	}
	return steps
}

// RunCommands runs a setup script and then a page's commands, in one bash in the user's home, and checks what they print.
// The words of wrapper, such as those of [rig.Offline], come before that bash.
func RunCommands(c rig.CLI, page Page, setup string, wrapper ...string) {
	t, steps := c.T, page.steps(c.T)
	script := fmt.Sprintf("set -eo pipefail\n%s\n%s\nset +e\n", prelude, setup)
	for _, step := range steps {
		script += "printf '\\0'\n" + step.script + "\n"
	}
	bash := c.Bash(t.Context(), "-c", script) // a stock image's first build can take longer than rig.Timeout
	if len(wrapper) > 0 {
		bash.Args = slices.Concat(wrapper, bash.Args)
		bash.Path, bash.Err = exec.LookPath(wrapper[0])
	}
	got := c.Start(bash).Finish()
	printed := strings.Split(got.Stdout, "\x00")[1:]
	for i, output := range printed {
		if step := steps[i]; !strings.Contains(output, step.prints) || step.output != "" && !matches(step.output, output) {
			t.Errorf("%s: %s\nprinted:\n%.4000s\nbut the page shows:\n%s", page.Path, step.script, output, step.prints+step.output)
		}
	}
	if got.Status != 0 || len(printed) != len(steps) {
		t.Fatalf("%s failed at the last of %q:\n%s", page.Path, steps[:len(printed)], got.Stderr)
	}
}

// varying matches the text that differs from run to run: dates and times, durations, and long hexadecimal IDs.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ][\d:.]+Z?|\b\d+(\.\d+)? ?(ms|s)\b|\b[0-9a-f]{12,}\b`)

// matches reports whether a command has printed what a page shows, apart from spacing and what is varying.
// On the page, "…" stands for any part of a line. As a line of its own, it stands for any number of lines.
func matches(shown, printed string) bool {
	normalize := func(line string) string {
		return strings.Join(strings.Fields(varying.ReplaceAllString(line, "_")), " ") + "\n"
	}
	var pattern, text strings.Builder
	for line := range strings.Lines(strings.TrimSpace(shown)) {
		if line = normalize(line); line == "…\n" {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
		}
	}
	for line := range strings.Lines(strings.TrimSpace(printed)) {
		text.WriteString(normalize(line))
	}
	return regexp.MustCompile("^" + pattern.String() + "$").MatchString(text.String())
}
