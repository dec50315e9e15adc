//go:build linux && !kvm

package test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"
)

// A manualPage is the README or a page in docs.
type manualPage struct {
	path   string // from the top of the checkout
	prose  string // all but the blocks
	blocks []manualBlock
	notRun []excuse
}

// A manualBlock is what lies between two fences.
type manualBlock struct{ language, text string }

func (b manualBlock) firstLine() string {
	line, _, _ := strings.Cut(b.text, "\n")
	return line
}

var fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

func readManualPage(t *testing.T, path string) manualPage { return readPageIn(t, "..", path) }

func readPageIn(t *testing.T, tree, path string) manualPage {
	text, err := os.ReadFile(filepath.Join(tree, path))
	must(t, err)
	page := manualPage{path: path, prose: fencedBlock.ReplaceAllString(string(text), ""), notRun: notRun}
	for _, match := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
		page.blocks = append(page.blocks, manualBlock{match[1], match[2]})
	}
	return page
}

func readManual(t *testing.T) []manualPage { return readManualIn(t, "..") }

// readManualIn returns the pages in a tree of waxvm's source, the README first.
func readManualIn(t *testing.T, tree string) []manualPage {
	pages := []manualPage{readPageIn(t, tree, "README.md")}
	paths, err := fs.Glob(os.DirFS(tree), "docs/*.md")
	must(t, err)
	for _, path := range paths {
		pages = append(pages, readPageIn(t, tree, path))
	}
	return pages
}

// docBlock returns the block of a page that starts with some text.
func docBlock(t *testing.T, path, start string) string {
	t.Helper()
	blocks := readManualPage(t, path).blocks
	i := slices.IndexFunc(blocks, func(b manualBlock) bool { return strings.HasPrefix(b.text, start) })
	if i < 0 {
		t.Fatalf("%s has no block that starts with %q", path, start)
	}
	return blocks[i].text
}

// A manualCommand is one command of a shell block, and what its comment says that it prints.
type manualCommand struct{ text, prints string }

// commands returns those of the page that can be run here.
func (p manualPage) commands(t *testing.T) (commands []manualCommand) {
	for _, block := range p.blocks {
		excused := slices.ContainsFunc(p.notRun, func(e excuse) bool { return e.page == p.path && strings.HasPrefix(block.text, e.start) })
		if block.language != "sh" || excused {
			continue
		}
		file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(block.text), p.path)
		must(t, err)
		checks := 0
		for _, statement := range file.Stmts {
			var text strings.Builder
			must(t, syntax.NewPrinter().Print(&text, statement))
			_, prints, checked := strings.Cut(text.String(), "# prints ")
			if checked {
				checks++
			}
			commands = append(commands, manualCommand{text.String(), strings.TrimSpace(prints)})
		}
		if want := strings.Count(block.text, "# prints "); checks != want {
			t.Errorf("%s: only %d of %d claims belong to a command in:\n%s", p.path, checks, want, block.text)
		}
	}
	return commands
}

// loopbackOnly makes waxvm send each name that it allows to the server at $SERVER, whose certificate is in $SERVER_CA.
const loopbackOnly = `waxvm() {
	local word before routes=()
	for word; do
		[[ $word != --allow=* ]] || { echo "write --allow RULE" >&2; return 1; }
		[[ $before != --allow ]] || routes+=(--connect-to "$word:443=${SERVER:?}" --upstream-ca "$SERVER_CA")
		before=$word
	done
	command waxvm "${@:1:1}" "${routes[@]}" "${@:2}"
}`

// follow does what a page says, in the user's home, after a script that sets the scene.
// It returns what each command printed.
func (c sessionCLI) follow(page manualPage, scene string) []string {
	t, commands := c.t, page.commands(c.t)
	script := fmt.Sprintf("set -eo pipefail\n%s\n%s\nset +e\n", loopbackOnly, scene)
	for _, command := range commands {
		script += "printf '\\0'\n" + command.text + "\n(($? == 0)) || exit 1\n"
	}
	got := c.start(c.bash(t.Context(), "-c", script)).wait() // a stock image's first build outlasts a test's patience
	printed := strings.Split(got.stdout, "\x00")[1:]
	for i, output := range printed {
		if !strings.Contains(output, commands[i].prints) {
			t.Errorf("%s: %s\nprinted: %.2000s", page.path, commands[i].text, output)
		}
	}
	if got.status != 0 || len(printed) != len(commands) {
		t.Fatalf("%s failed at the last of %q:\n%s", page.path, commands[:len(printed)], got.stderr)
	}
	return printed
}
