//go:build linux && !kvm

package docs

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

var (
	variableName = regexp.MustCompile(`(WAXVM_\w+)`)
	makeTarget   = regexp.MustCompile("(?m)(?:^|`|=\\S+ )make ([a-z][\\w./-]*)(?:`|$|  | [A-Z]+=)")
	makeRule     = regexp.MustCompile(`(?m)^([\w./ -]+):(?:$| )`)
	// A Go name starts a span of code. It is either qualified, as in host.Open, or has several words, as in ErrLocked.
	qualifiedName = regexp.MustCompile("`\\*?((?:[a-z]\\w*\\.)?[A-Z]\\w*\\.[A-Z]\\w*|[a-z]\\w*\\.[A-Z]\\w*)")
	bareName      = regexp.MustCompile("`\\*?([A-Z]+[a-z]+[A-Z][A-Za-z0-9]*)[`({]")
)

// foreignNames look like names of ours, but belong to the standard library or to other software.
var foreignNames = []string{"C.UTF", "CloseWrite", "ClusterIP", "IPAddressDeny", "MemFree", "MemTotal", "SendEnv", "SetEnv", "remote.SSH"}

// withTypeNames replaces the variables that the manual uses with their types.
var withTypeNames = strings.NewReplacer("`h.", "`Host.", "`s.", "`Session.", "`cmd.", "`Cmd.")

// maintainerPages may name anything in the module. Every other page may name only what a user can import.
var maintainerPages = []string{"docs/architecture.md", "docs/testing.md"}

// Each variable, make target and Go name that the manual shows must be declared.
func TestManualNames(t *testing.T) {
	t.Parallel()
	variables := manual.Variables(t)
	targets := makeTargets(t)
	public, all := goNames(t)

	for _, page := range manual.ReadAll(t, rig.Root) {
		check := func(pattern *regexp.Regexp, text string, declared map[string]bool, problem string) {
			for _, match := range pattern.FindAllStringSubmatch(text, -1) {
				if name := match[1]; !declared[name] && !slices.Contains(foreignNames, name) {
					t.Errorf("%s: %s %s", page.Path, problem, name)
				}
			}
		}
		text := page.Prose
		for _, block := range page.Blocks {
			text += block.Text
		}
		check(variableName, text, variables, "nothing reads the variable")
		check(makeTarget, text, targets, "the Makefile has no target")

		names := public
		if slices.Contains(maintainerPages, page.Path) {
			names = all
		}
		check(qualifiedName, withTypeNames.Replace(page.Prose), names, "no package declares")
		check(bareName, page.Prose, names, "no package declares, and foreignNames lacks,")
	}
}

func makeTargets(t *testing.T) map[string]bool {
	targets := map[string]bool{}
	for _, match := range makeRule.FindAllStringSubmatch(rig.ReadText(t, rig.Root+"/Makefile"), -1) {
		for target := range strings.FieldsSeq(match[1]) {
			targets[target] = true
		}
	}
	return targets
}

// goNames returns each way to write a name that a user can import, and each way to write any name in the module.
// Both sets include the qualified names of the standard library.
func goNames(t *testing.T) (public, all map[string]bool) {
	public, all = map[string]bool{}, map[string]bool{}
	importer, paths := manual.Compile(t, rig.Root, "./host/...", "./guest/...", "./rootfs/...", "./test/internal/...")
	for _, path := range paths {
		top, _, _ := strings.Cut(path, "/")
		standard := !strings.Contains(top, ".")
		ours := strings.HasPrefix(path, manual.Module+"/")
		if !standard && !ours {
			continue
		}
		pkg, err := importer.Import(path)
		rig.Must(t, err)
		for _, name := range declaredNames(pkg) {
			spellings := []string{pkg.Name() + "." + name}
			if ours {
				_, member, _ := strings.Cut(name, ".")
				spellings = append(spellings, name, member)
			}
			for _, spelling := range spellings {
				all[spelling] = true
				if !strings.Contains(path, "internal/") && !strings.Contains(path, "/proto/") {
					public[spelling] = true
				}
			}
		}
	}
	for _, name := range testNames(t) {
		all[name] = true
	}
	return public, all
}

// declaredNames returns each NAME in a package, and each TYPE.MEMBER.
func declaredNames(pkg *types.Package) []string {
	names := pkg.Scope().Names()
	for _, name := range pkg.Scope().Names() {
		if typeName, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok {
			for _, member := range manual.Members(typeName.Type()) {
				names = append(names, name+"."+member.Name())
			}
		}
	}
	return names
}

// testNames returns the functions that test files declare.
func testNames(t *testing.T) (names []string) {
	manual.EachSource(t, func(path, text string) {
		if !strings.HasSuffix(path, "_test.go") {
			return
		}
		for _, decl := range manual.ParseGo(t, path, text).Decls {
			if function, ok := decl.(*ast.FuncDecl); ok {
				names = append(names, function.Name.Name)
			}
		}
	})
	return names
}
