//go:build linux && !kvm

package docs

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// Blocks of code must be lines of code that runs, and JSON blocks must parse.
// TestManualReadme, TestSlowManual and TestSlowGuides run the shell blocks that have no exemption.
func TestManualBlocks(t *testing.T) {
	t.Parallel()
	for _, e := range manual.Exemptions {
		manual.FindBlock(t, e.Page, e.Start)
	}
	code := codeThatRuns(t)
	for _, page := range manual.ReadAll(t, rig.Root) {
		if strings.Contains(page.Prose, "```") {
			t.Errorf("%s has a fence that opens no block", page.Path)
		}
		for _, block := range page.Blocks {
			var err error
			switch block.Language {
			case "sh", "text":
			case "go", "python", "ts":
				runByE2B := page.Path == "README.md" && block.Language == "python"
				if !runByE2B && !slices.ContainsFunc(code, snippetPattern(block.Text).MatchString) {
					err = errors.New("no test or example has these lines")
				}
			case "json":
				err = checkJSON(block.Text)
			default:
				err = errors.New("its language is not sh, go, python, ts, json or text")
			}
			if err != nil {
				t.Errorf("%s: the block %q: %v", page.Path, block.FirstLine(), err)
			}
		}
	}
}

func checkJSON(text string) (err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	for err == nil {
		err = decoder.Decode(new(json.RawMessage))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var errorCheck = regexp.MustCompile(`if err != nil \{\s+(log\.\w+|t\.Fatal)\(err\)\s+\}|rig\.Must\(t, err\)`)

// bareCode strips Go code of its layout, and of the error checks that only stop a test or an example.
func bareCode(text string) string {
	return strings.Join(strings.Fields(errorCheck.ReplaceAllString(text, "")), " ")
}

func snippetPattern(snippet string) *regexp.Regexp {
	var parts []string
	for part := range strings.SplitSeq(snippet, "// ...\n") {
		parts = append(parts, regexp.QuoteMeta(bareCode(part)))
	}
	return regexp.MustCompile(strings.Join(parts, ".*"))
}

// codeThatRuns returns the files of the example programs, and the functions of all test files.
// It leaves out examples without output, which Go does not run.
func codeThatRuns(t *testing.T) (code []string) {
	manual.EachSource(t, func(path, text string) {
		if strings.Contains(path, "/examples/") {
			code = append(code, bareCode(text))
		} else if strings.HasSuffix(path, "_test.go") {
			for function := range strings.SplitAfterSeq(text, "\n}\n") {
				if !strings.Contains(function, "\nfunc Example") || strings.Contains(function, "// Output:") {
					code = append(code, bareCode(function))
				}
			}
		}
	})
	return code
}

func TestManualLinks(t *testing.T) {
	t.Parallel()
	link, pages := regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), manual.ReadAll(t, rig.Root)
	for _, page := range pages {
		if page.Path != "README.md" && !strings.Contains(pages[0].Prose, "]("+page.Path+") |") {
			t.Errorf("the README's tables lack %s", page.Path)
		}
		for _, match := range link.FindAllStringSubmatch(page.Prose, -1) {
			target, anchor := filepath.Join(filepath.Dir(page.Path), match[1]), match[2]
			if match[1] == "" {
				target = page.Path
			}
			if strings.HasPrefix(match[1], "https://") {
				continue
			}
			if _, err := os.Stat(filepath.Join(rig.Root, target)); err != nil {
				t.Errorf("%s: %v", page.Path, err)
			} else if anchor != "" && !slices.Contains(anchors(manual.ReadPage(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", page.Path, target, anchor)
			}
		}
	}
}

// anchors returns the anchors that GitHub gives a page's headings.
func anchors(p manual.Page) (anchors []string) {
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.Prose, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}
