//go:build linux && compat && slow

package compat

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// manualPackages are the packages that the release's manual shows. Its snippets also need snippetPackages.
var (
	manualPackages = []string{
		manual.Module + "/host", manual.Module + "/host/desktop", manual.Module + "/host/egress", manual.Module + "/host/hosttest", manual.Module + "/rootfs",
	}
	snippetPackages = []string{"context", "crypto/sha256", "fmt", "io", "io/fs", "net/http", "testing", "time"}
)

// snippetScope declares the variables that the release's snippets assume. It leaves out source, whose type depends on the page.
const snippetScope = `
var (
	ctx                                  context.Context
	t                                    *testing.T
	h                                    *host.Host
	s                                    *host.Session
	w                                    io.Writer
	err                                  error
	offset                               int64
	dir, file, results, toolUseID, value string
)
`

func TestCompatQuickGoSnippets(t *testing.T) {
	packages := slices.Concat(snippetPackages, manualPackages)
	today, _ := manual.Compile(t, rig.Root, packages...)
	snippets := 0
	for _, page := range manual.ReadAll(t, inRelease(t, ".")) {
		header := "package snippet\n"
		for _, path := range packages {
			header += fmt.Sprintf("import %q\n", path)
		}
		header += snippetScope
		if page.Path == "docs/files.md" {
			header += "var source []byte\n"
		} else {
			header += "var source string\n"
		}
		for _, block := range page.Blocks {
			if name := page.Path + ": " + block.FirstLine(); block.Language == "go" && deliberateBreaks[name] == "" {
				snippets++
				if err := compileSnippet(today, header, block.Text); err != nil {
					t.Errorf("%s\n%v", name, err)
				}
			}
		}
	}
	if snippets == 0 {
		t.Error("the release's manual has no snippets")
	}
}

// compileSnippet type-checks a snippet. Unused variables and imports are allowed.
func compileSnippet(imports types.Importer, header, snippet string) error {
	if !strings.HasPrefix(snippet, "func ") {
		snippet = "func _() error {\n" + snippet + "return nil\n}\n"
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "snippet", header+snippet, 0)
	if err != nil {
		return err
	}
	config := types.Config{Importer: imports, Error: func(found error) {
		if problem, _ := errors.AsType[types.Error](found); !problem.Soft || !strings.Contains(problem.Msg, "not used") {
			err = errors.Join(err, errors.New(problem.Msg))
		}
	}}
	_, _ = config.Check("snippet", files, []*ast.File{file}, nil) // each error has gone to config.Error
	return err
}

// Each Go name that the manual's prose shows must keep its type.
// A name without a qualifier, such as `Wake`, stands for that name in every package and type.
func TestCompatQuickGoNames(t *testing.T) {
	shown := map[string]bool{}
	for _, page := range manual.ReadAll(t, inRelease(t, ".")) {
		for _, code := range regexp.MustCompile("`[^`]+`").FindAllString(page.Prose, -1) {
			for _, match := range regexp.MustCompile(`(\w+\.)?\b([A-Z]\w*)`).FindAllStringSubmatch(code, -1) {
				if word := match[0]; word == strings.ToUpper(word) && code != "`"+word+"`" {
					continue // a placeholder, as in "waxvm attach NAME ID"
				}
				shown[match[0]] = true
				if len(match[1]) <= len("cmd.") { // a short qualifier is a variable, whose type the prose doesn't give
					shown[match[2]] = true
				}
			}
		}
	}
	release := exportedNames(t, inRelease(t, "."))
	for name := range release {
		if _, alone, _ := strings.Cut(name, "."); !shown[name] && !shown[alone] {
			delete(release, name)
		}
	}
	t.Logf("the manual shows %d names", len(release))
	wantKept(t, release, exportedNames(t, rig.Root))
}

// exportedNames returns the type of each PACKAGE.NAME and TYPE.MEMBER in a tree of waxvm's source.
func exportedNames(t *testing.T, tree string) map[string]string {
	names := map[string]string{}
	imports, _ := manual.Compile(t, tree, manualPackages...)
	parameterName := regexp.MustCompile(`(\(|, )\w+ `)
	add := func(owner string, member types.Object) {
		if member.Exported() {
			names[owner+"."+member.Name()] = parameterName.ReplaceAllString(types.TypeString(member.Type(), (*types.Package).Name), "$1")
		}
	}
	for _, path := range manualPackages {
		pkg, err := imports.Import(path)
		rig.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			object := pkg.Scope().Lookup(name)
			add(pkg.Name(), object)
			if _, isType := object.(*types.TypeName); isType && object.Exported() {
				for _, member := range manual.Members(object.Type()) {
					add(name, member)
				}
			}
		}
	}
	return names
}
