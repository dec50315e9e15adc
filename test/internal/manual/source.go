//go:build linux

package manual

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// Module is the import path of waxvm's module.
const Module = "github.com/waxvm/waxvm"

// EachSource visits each of the checkout's files that is not part of the manual. The path is relative to the checkout.
func EachSource(t *testing.T, visit func(path, text string)) {
	tree := os.DirFS(rig.Root)
	rig.Must(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "docs"}, path):
			return fs.SkipDir
		case !entry.Type().IsRegular() || filepath.Ext(path) == ".md":
			return nil
		}
		text, err := fs.ReadFile(tree, path)
		visit(path, string(text))
		return err
	}))
}

// ParseGo parses a file that EachSource has visited.
func ParseGo(t *testing.T, path, text string) *ast.File {
	file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
	rig.Must(t, err)
	return file
}

var (
	variableLiteral   = regexp.MustCompile(`^"(WAXVM_\w+)"$`)
	variableExpansion = regexp.MustCompile(`\$[{(]?(WAXVM_\w+)`)
	commentLine       = regexp.MustCompile(`(?m)^\s*#.*`)
)

// Variables returns the WAXVM_ variables that the product reads. In Go, the name must be a whole string literal.
// A script, a Makefile or a unit must expand it. A mention in a comment, a message or a test does not count.
func Variables(t *testing.T) map[string]bool {
	read := map[string]bool{}
	note := func(pattern *regexp.Regexp, text string) {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			read[match[1]] = true
		}
	}
	EachSource(t, func(path, text string) {
		switch {
		case strings.HasPrefix(path, "test/") || strings.HasSuffix(path, "_test.go"):
		case filepath.Ext(path) == ".go":
			for node := range ast.Preorder(ParseGo(t, path, text)) {
				if literal, ok := node.(*ast.BasicLit); ok {
					note(variableLiteral, literal.Value)
				}
			}
		default:
			note(variableExpansion, commentLine.ReplaceAllString(text, ""))
		}
	})
	return read
}

// Compile compiles packages in a tree of waxvm's source. It returns an importer for them and for all that they import,
// and the import paths of all those.
func Compile(t *testing.T, tree string, patterns ...string) (_ types.Importer, paths []string) {
	t.Helper()
	// make builds with the same flags, so Go's cache has most of the packages already.
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-trimpath", "-tags", "grpcnotrace",
		"-f", `{{if and .Export (ne .Name "main")}}{{.ImportPath}} {{.Export}}{{end}}`)
	list.Args = append(list.Args, patterns...)
	list.Dir = tree
	list.Env = append(os.Environ(), "CGO_ENABLED=0")
	list.Stderr = t.Output()
	listed, err := list.Output()
	rig.Must(t, err)

	exports := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, export, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = export
		paths = append(paths, path)
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }
	return importer.ForCompiler(token.NewFileSet(), "gc", open), paths
}

// Members returns a type's methods and fields, including those of the types that it embeds.
func Members(typ types.Type) (members []types.Object) {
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
				members = append(Members(field.Type()), members...) // the type's own members come later, and win
			}
			members = append(members, field)
		}
	}
	return members
}
