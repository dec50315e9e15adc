//go:build linux

// Package manual reads the README and the pages in docs, runs their commands, and finds what the source declares.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// A Page is the README or a page in docs.
type Page struct {
	Path       string // from the top of the checkout
	Prose      string // all but the blocks
	Blocks     []Block
	Exemptions []Exemption
}

// A Block is what lies between two fences.
type Block struct{ Language, Text string }

// FirstLine returns the line by which messages name the block.
func (b Block) FirstLine() string {
	line, _, _ := strings.Cut(b.Text, "\n")
	return line
}

var fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// ReadPage reads a page of today's manual. The path is relative to the checkout.
func ReadPage(t *testing.T, path string) Page { return readPageIn(t, rig.Root, path) }

func readPageIn(t *testing.T, tree, path string) Page {
	text, err := os.ReadFile(filepath.Join(tree, path))
	rig.Must(t, err)
	page := Page{Path: path, Prose: fencedBlock.ReplaceAllString(string(text), ""), Exemptions: Exemptions}
	for _, match := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
		page.Blocks = append(page.Blocks, Block{match[1], match[2]})
	}
	return page
}

// ReadAll returns the pages in a tree of waxvm's source, the README first.
func ReadAll(t *testing.T, tree string) []Page {
	pages := []Page{readPageIn(t, tree, "README.md")}
	paths, err := fs.Glob(os.DirFS(tree), "docs/*.md")
	rig.Must(t, err)
	for _, path := range paths {
		pages = append(pages, readPageIn(t, tree, path))
	}
	return pages
}

// FindBlock returns the text of the page's block that begins with start.
func FindBlock(t *testing.T, path, start string) string {
	t.Helper()
	blocks := ReadPage(t, path).Blocks
	i := slices.IndexFunc(blocks, func(b Block) bool { return strings.HasPrefix(b.Text, start) })
	if i < 0 {
		t.Fatalf("%s has no block that starts with %q", path, start)
	}
	return blocks[i].Text
}

// A Command is one command of a shell block, with the output that its "# prints" comment claims.
type Command struct{ text, prints string }

// Commands returns the commands of the page's shell blocks, except for blocks with an exemption.
func (p Page) Commands(t *testing.T) (commands []Command) {
	for _, block := range p.Blocks {
		exempt := slices.ContainsFunc(p.Exemptions, func(e Exemption) bool { return e.Page == p.Path && strings.HasPrefix(block.Text, e.Start) })
		if block.Language != "sh" || exempt {
			continue
		}
		file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(block.Text), p.Path)
		rig.Must(t, err)
		checks := 0
		for _, statement := range file.Stmts {
			var text strings.Builder
			rig.Must(t, syntax.NewPrinter().Print(&text, statement))
			_, prints, checked := strings.Cut(text.String(), "# prints ")
			if checked {
				checks++
			}
			commands = append(commands, Command{text.String(), strings.TrimSpace(prints)})
		}
		if want := strings.Count(block.Text, "# prints "); checks != want {
			t.Errorf("%s: only %d of %d claims belong to a command in:\n%s", p.Path, checks, want, block.Text)
		}
	}
	return commands
}
