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
type Block struct {
	Language, Text string
	File           string // the name that the line before the block gives it, as in "Save this as `main.py`:"
	Output         string // the text block that follows with no prose between
}

// FirstLine returns the line by which messages name the block.
func (b Block) FirstLine() string {
	line, _, _ := strings.Cut(b.Text, "\n")
	return line
}

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	savedAs     = regexp.MustCompile("Save this as `([\\w./-]+)`:\\s*$")
)

// ReadPage reads a page of today's manual. The path is relative to the checkout.
func ReadPage(t *testing.T, path string) Page { return readPageIn(t, rig.Root, path) }

func readPageIn(t *testing.T, tree, path string) Page {
	text := rig.ReadText(t, filepath.Join(tree, path))
	page := Page{Path: path, Prose: fencedBlock.ReplaceAllString(text, ""), Exemptions: Exemptions}
	proseBefore := fencedBlock.Split(text, -1)
	for i, match := range fencedBlock.FindAllStringSubmatch(text, -1) {
		block := Block{Language: match[1], Text: match[2]}
		if name := savedAs.FindStringSubmatch(proseBefore[i]); name != nil {
			block.File = name[1]
		}
		if i > 0 && block.Language == "text" && strings.TrimSpace(proseBefore[i]) == "" {
			page.Blocks[i-1].Output = block.Text
		}
		page.Blocks = append(page.Blocks, block)
	}
	return page
}

// ReadAll returns the pages in a tree of waxvm's source: the README, the reference, and then the guides.
func ReadAll(t *testing.T, tree string) (pages []Page) {
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/guides/*.md"} {
		paths, err := fs.Glob(os.DirFS(tree), pattern)
		rig.Must(t, err)
		for _, path := range paths {
			pages = append(pages, readPageIn(t, tree, path))
		}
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
