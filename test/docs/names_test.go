//go:build linux && !kvm

package docs

import (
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

// The manual's variables and make targets exist, and so does each Y of X.Y, if X is a package or a type of ours.
func TestManualNames(t *testing.T) {
	t.Parallel()
	var sources strings.Builder
	members := map[string][]string{}
	manual.EachSource(t, func(path, text string) {
		sources.WriteString(text)
		if regexp.MustCompile(`^(host|host/\w+|rootfs)/\w+\.go$`).MatchString(path) && !strings.HasSuffix(path, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
			rig.Must(t, err)
			addMembers(members, file)
		}
	})
	for _, page := range manual.ReadAll(t, rig.Root) {
		text := page.Prose
		for _, block := range page.Blocks {
			text += block.Text
		}
		for _, name := range regexp.MustCompile(`WAXVM_\w+`).FindAllString(text, -1) {
			if !strings.Contains(sources.String(), name) {
				t.Errorf("%s: nothing reads %s", page.Path, name)
			}
		}
		for _, match := range regexp.MustCompile("(?m)(?:^|`|=\\S+ )make ([a-z][\\w./-]*)(?:`|$|  | [A-Z]+=)").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(sources.String(), "\n"+match[1]+":") {
				t.Errorf("%s: there is no make %s", page.Path, match[1])
			}
		}
		for _, match := range regexp.MustCompile("`\\*?(\\w+)\\.([A-Z]\\w+)").FindAllStringSubmatch(page.Prose, -1) {
			if known, ours := members[match[1]]; ours && !slices.Contains(known, match[2]) {
				t.Errorf("%s: there is no %s.%s", page.Path, match[1], match[2])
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
