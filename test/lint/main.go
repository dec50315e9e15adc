// Lint checks the Python and the TypeScript in waxvm's source, with pinned tools that it installs in the cache.
// Run it from the top of the source, with `make lint`.
package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/waxvm/waxvm/test/internal/fixture"
)

const (
	config = "test/lint/pyproject.toml"
	// The seal's probes make raw system calls, and lay their cases out by hand. They get only ruff's checks.
	probes = "test/seal/testdata"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("lint: ")
	if err := errors.Join(checkPython(), checkTypeScript()); err != nil {
		log.Fatal(err)
	}
}

func checkPython() error {
	python, err := fixture.Venv("lint-python", "python3", "--ignore-requires-python",
		"-r", "test/lint/requirements.txt", "-r", "test/e2b/python/sdk.txt", "-c", "test/e2b/python/frameworks.txt")
	if err != nil {
		return err
	}
	byDir, err := pythonFiles()
	if err != nil {
		return err
	}
	var failures []error
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		check := func(tool string, args ...string) {
			failures = append(failures, run(tool+" in "+dir, exec.Command(python, slices.Concat([]string{"-m", tool}, args, byDir[dir])...)))
		}
		check("ruff", "check", "--quiet", "--no-cache", "--config", config)
		if dir != probes {
			check("ruff", "format", "--diff", "--quiet", "--no-cache", "--config", config)
			check("mypy", "--no-error-summary", "--config-file", config, "--cache-dir", filepath.Join("bin/obj/mypy", dir))
		}
	}
	return errors.Join(failures...)
}

func checkTypeScript() error {
	dir, err := os.MkdirTemp("", "waxvm-lint-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	const project = "test/e2b/typescript"
	if err := fixture.CopyNodeProject(dir, "e2b-node", project); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(dir, "examples"), os.DirFS("host/examples/e2b")); err != nil {
		return err
	}
	tsc := exec.Command("node_modules/.bin/tsc", "--noEmit")
	tsc.Dir = dir
	return run("tsc", tsc)
}

// pythonFiles returns the source's Python files, by the directory that their imports start from.
func pythonFiles() (map[string][]string, error) {
	byDir := map[string][]string{}
	err := filepath.WalkDir(".", func(path string, entry os.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == "bin" || path != "." && path[0] == '.'):
			return filepath.SkipDir
		case isPython(path):
			dir := filepath.Dir(path)
			for isPackage(dir) {
				dir = filepath.Dir(dir)
			}
			byDir[dir] = append(byDir[dir], path)
		}
		return nil
	})
	return byDir, err
}

var pythonShebang = regexp.MustCompile(`^#!.*python`)

func isPython(path string) bool {
	if extension := filepath.Ext(path); extension != "" {
		return extension == ".py"
	}
	text, _ := os.ReadFile(path) // a directory has none
	return pythonShebang.Match(text)
}

func isPackage(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "__init__.py"))
	return err == nil
}

func run(what string, cmd *exec.Cmd) error {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
