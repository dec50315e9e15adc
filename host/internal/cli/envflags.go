package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/textfile"
)

// readEnv returns the entries of some env files, followed by the NAME=VALUE entries that a flag gave.
func readEnv(files []string, flag string, entries []string) (env []string, _ error) {
	for _, path := range files {
		read, err := textfile.ReadEnv(path)
		if err != nil {
			return nil, err
		}
		env = append(env, read...)
	}
	for _, entry := range entries {
		name, _, hasValue := strings.Cut(entry, "=")
		switch {
		case name == "":
			return nil, fmt.Errorf("%[1]s %.40[2]q has no name: write %[1]s NAME=VALUE", flag, entry)
		case !hasValue:
			return nil, fmt.Errorf(`%[1]s %[2]s has no value, and the host's environment is never used: to pass yours, write %[1]s %[2]s="$%[2]s"`, flag, name)
		}
	}
	return append(env, entries...), nil
}

// defaultsFlags set the variables, user and directory of a session or of its harness.
type defaultsFlags struct {
	variables, files []string
	user, dir        string

	// These are set by prepare.
	clear bool // the variables start with none, so they replace the old ones
	env   []string
}

// prepare checks the variables, which came from flag, and reads the env files.
func (f *defaultsFlags) prepare(flag string) (err error) {
	variables := f.variables
	f.clear = len(variables) > 0 && variables[0] == flagtype.None
	if f.clear {
		variables = variables[1:]
	}
	f.env, err = readEnv(f.files, flag, variables)
	return err
}

func (f *defaultsFlags) changesEnv() bool { return f.clear || len(f.env) > 0 }

// applyEnv returns the variables that result from the flags and the old ones.
func (f *defaultsFlags) applyEnv(env []string) []string {
	if f.clear {
		env = []string{}
	}
	for _, entry := range f.env {
		name, _, _ := strings.Cut(entry, "=")
		env = append(withoutVariable(env, name), entry)
	}
	return env
}

func withoutVariable(env []string, name string) []string {
	return slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}
