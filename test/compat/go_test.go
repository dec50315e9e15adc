//go:build linux && compat && slow

package compat

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

const modulePath = "github.com/waxvm/waxvm/"

// The packages that the release's manual shows, and those that its snippets need besides.
var (
	manualPackages = []string{
		modulePath + "host", modulePath + "host/desktop", modulePath + "host/egress", modulePath + "host/hosttest", modulePath + "rootfs",
	}
	snippetPackages = []string{"context", "crypto/sha256", "fmt", "io", "io/fs", "net/http", "testing", "time"}
)

// snippetScope declares what the release's snippets take for granted. It leaves out source, whose type depends on the page.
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

// compiled returns an importer of these packages as they are in a tree of waxvm's source.
func compiled(t *testing.T, tree string, packages []string) types.Importer {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{
		"list", "-export", "-trimpath", "-tags", "grpcnotrace", "-f", "{{.ImportPath}} {{.Export}}",
	}, packages...)...)
	list.Dir, list.Env, list.Stderr = tree, append(os.Environ(), "CGO_ENABLED=0"), t.Output() // as make builds them, to share its cache
	listed, err := list.Output()
	rig.Must(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, export, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = export
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func TestCompatQuickGoSnippets(t *testing.T) {
	packages := slices.Concat(snippetPackages, manualPackages)
	today, snippets := compiled(t, rig.Root, packages), 0
	for _, page := range manual.ReadAll(t, inRelease(t, ".")) {
		header := "package snippet\n"
		for _, path := range packages {
			header += fmt.Sprintf("import %q\n", path)
		}
		if header += snippetScope; page.Path == "docs/files.md" {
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

// compileSnippet allows a snippet to leave variables and imports unused.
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

// Each Go name that the manual's prose shows keeps its type. One that is shown alone, as `Wake` is,
// stands for every package's and type's member of that name.
func TestCompatQuickGoNames(t *testing.T) {
	shown := map[string]bool{}
	for _, page := range manual.ReadAll(t, inRelease(t, ".")) {
		for _, code := range regexp.MustCompile("`[^`]+`").FindAllString(page.Prose, -1) {
			for _, match := range regexp.MustCompile(`(\w+\.)?\b([A-Z]\w*)`).FindAllStringSubmatch(code, -1) {
				shown[match[0]] = true
				if len(match[1]) <= len("cmd.") { // a variable, whose type the prose leaves out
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
	names, imports := map[string]string{}, compiled(t, tree, manualPackages)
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
				for _, member := range membersOf(object.Type()) {
					add(name, member)
				}
			}
		}
	}
	return names
}

// membersOf returns a type's methods and fields, with those that it embeds.
func membersOf(typ types.Type) (members []types.Object) {
	if pointer, ok := typ.(*types.Pointer); ok {
		typ = pointer.Elem()
	}
	for _, receiver := range []types.Type{typ, types.NewPointer(typ)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			members = append(members, method.Obj())
		}
	}
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			if field.Embedded() {
				members = append(membersOf(field.Type()), members...) // the type's own members come later, and win
			}
			members = append(members, field)
		}
	}
	return members
}
