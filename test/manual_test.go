//go:build linux && !kvm

package test

import (
	"encoding/json"
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An excuse is a shell block that can't be run as it stands. The tests of host/internal/cli still parse its arguments.
type excuse struct{ page, start, reason string }

var notRun = []excuse{
	{"README.md", "make demo", "it runs these tests"},
	{"docs/arm64.md", "make build", "it needs the checkout; TestSlowArm64CommandLine runs its like"},
	{"docs/desktop.md", "waxvm create web", "it needs a Debian mirror; TestSlowSystemdStock brings nginx in as files"},
	{"docs/harness.md", "make demo-agent", "it needs the real API and a key"},
	{"docs/images.md", "waxvm image build py", "it needs the internet; the tests of registries have one on loopback"},
	{"docs/install.md", "make install", "it needs root and a clone; TestSlowInstall runs its like"},
	{"docs/install.md", "sudo apt-get", "it needs root; TestSlowInstall installs the package in a guest"},
	{"docs/install.md", "mkdir -p ~/.local && tar -xf", "it needs make dist; TestSlowInstall runs its like"},
	{"docs/install.md", "go get", "it needs a published module; TestSlowInstall runs its like"},
	{"docs/mcp.md", "claude mcp add", "it needs the agents; TestMCP has the official client"},
	{"docs/operating.md", "echo 'WAXVM_SERVE_FLAGS", "it needs root and systemd; a slow test runs the units in a guest"},
	{"docs/performance.md", "make bench", "it takes a quiet machine, and rewrites the page"},
	{"docs/testing.md", "WAXVM_FIRECRACKER=", "it runs these tests"},
}

func TestManualReadme(t *testing.T) {
	t.Parallel()
	newSessionCLI(t).follow(readManualPage(t, "README.md"), "")
}

// Whatever passes here and is a shell block is run by TestManualReadme or TestSlowManual, unless it is excused.
func TestManualBlocks(t *testing.T) {
	t.Parallel()
	for _, e := range notRun {
		docBlock(t, e.page, e.start)
	}
	code := codeThatRuns(t)
	for _, page := range readManual(t) {
		if strings.Contains(page.prose, "```") {
			t.Errorf("%s has a fence that opens no block", page.path)
		}
		for _, block := range page.blocks {
			var err error
			switch block.language {
			case "sh", "text":
			case "go":
				if !slices.ContainsFunc(code, snippetPattern(block.text).MatchString) {
					err = errors.New("no test or example has these lines")
				}
			case "json":
				err = checkJSON(block.text)
			default:
				err = errors.New("its language is not sh, go, json or text")
			}
			if err != nil {
				t.Errorf("%s: the block %q: %v", page.path, block.firstLine(), err)
			}
		}
	}
}

func checkJSON(text string) (err error) {
	for decoder := json.NewDecoder(strings.NewReader(text)); err == nil; {
		err = decoder.Decode(new(json.RawMessage))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var errorCheck = regexp.MustCompile(`if err != nil \{\s+(log\.\w+|t\.Fatal)\(err\)\s+\}|must\(t, err\)`)

// bareCode is Go without its layout, and without the checks that only stop a test or an example.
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

// codeThatRuns returns each example program's files, and each function of a test file but for examples without output.
func codeThatRuns(t *testing.T) (code []string) {
	eachSource(t, func(path, text string) {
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

// eachSource visits the checkout's Go files and scripts, but not the manual.
func eachSource(t *testing.T, visit func(path, text string)) {
	must(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"../.git", "../bin", "../docs"}, path):
			return fs.SkipDir
		case !entry.Type().IsRegular() || filepath.Ext(path) == ".md":
			return nil
		}
		text, err := os.ReadFile(path)
		visit(path, string(text))
		return err
	}))
}

func TestManualLinks(t *testing.T) {
	t.Parallel()
	link, pages := regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), readManual(t)
	for _, page := range pages {
		if page.path != "README.md" && !strings.Contains(pages[0].prose, "]("+page.path+") |") {
			t.Errorf("the README's table lacks %s", page.path)
		}
		for _, match := range link.FindAllStringSubmatch(page.prose, -1) {
			target, anchor := filepath.Join(filepath.Dir(page.path), match[1]), match[2]
			if match[1] == "" {
				target = page.path
			}
			if strings.HasPrefix(match[1], "https://") {
				continue
			}
			if _, err := os.Stat(filepath.Join("..", target)); err != nil {
				t.Errorf("%s: %v", page.path, err)
			} else if anchor != "" && !slices.Contains(readManualPage(t, target).anchors(), anchor) {
				t.Errorf("%s: %s has no heading #%s", page.path, target, anchor)
			}
		}
	}
}

// anchors returns those that GitHub gives the page's headings.
func (p manualPage) anchors() (anchors []string) {
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.prose, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

// The manual's variables and make targets exist, and so does each Y of X.Y, if X is a package or a type of ours.
func TestManualNames(t *testing.T) {
	t.Parallel()
	var sources strings.Builder
	members := map[string][]string{}
	eachSource(t, func(path, text string) {
		sources.WriteString(text)
		if regexp.MustCompile(`^\.\./(host|host/\w+|rootfs)/\w+\.go$`).MatchString(path) && !strings.HasSuffix(path, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
			must(t, err)
			addMembers(members, file)
		}
	})
	for _, page := range readManual(t) {
		text := page.prose
		for _, block := range page.blocks {
			text += block.text
		}
		for _, name := range regexp.MustCompile(`WAXVM_\w+`).FindAllString(text, -1) {
			if !strings.Contains(sources.String(), name) {
				t.Errorf("%s: nothing reads %s", page.path, name)
			}
		}
		for _, match := range regexp.MustCompile("(?m)(?:^|`|=\\S+ )make ([a-z][\\w./-]*)(?:`|$|  | [A-Z]+=)").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(sources.String(), "\n"+match[1]+":") {
				t.Errorf("%s: there is no make %s", page.path, match[1])
			}
		}
		for _, match := range regexp.MustCompile("`\\*?(\\w+)\\.([A-Z]\\w+)").FindAllStringSubmatch(page.prose, -1) {
			if known, ours := members[match[1]]; ours && !slices.Contains(known, match[2]) {
				t.Errorf("%s: there is no %s.%s", page.path, match[1], match[2])
			}
		}
	}
}

// addMembers notes the names in a file's package, and the fields and methods of its types.
func addMembers(members map[string][]string, file *ast.File) {
	add := func(owner string, names ...*ast.Ident) {
		for _, name := range names {
			members[owner] = append(members[owner], name.Name)
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.ValueSpec:
			add(file.Name.Name, node.Names...)
		case *ast.TypeSpec:
			add(file.Name.Name, node.Name)
			if fields, ok := node.Type.(*ast.StructType); ok {
				for _, field := range fields.Fields.List {
					add(node.Name.Name, field.Names...)
				}
			}
		case *ast.FuncDecl:
			owner := file.Name.Name
			if node.Recv != nil {
				owner = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")
			}
			add(owner, node.Name)
		}
	}
}
