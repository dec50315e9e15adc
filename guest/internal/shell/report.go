//go:build linux

package shell

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A reportFile is the name of a file in the shared directory, which the tenant can write but not read.
type reportFile string

func newReportFile() (reportFile, error) {
	f := reportFile("/shell-" + rand.Text())
	return f, errors.Join(os.WriteFile(f.path(), nil, 0), os.Chmod(f.path(), 0o622))
}

func (f reportFile) path() string       { return wire.StagedShared + string(f) }
func (f reportFile) tenantPath() string { return wire.Shared + string(f) }
func (f reportFile) remove()            { _ = os.Remove(f.path()) }

// read returns false if the shell wrote no report.
func (f reportFile) read() (report, bool) {
	file, err := os.Open(f.path())
	if err != nil {
		return report{}, false
	}
	defer file.Close()
	return readReport(file)
}

// A report is the state of a shell as its script ends. The tenant writes it, so it can't be trusted.
type report struct {
	startDir, dir  string
	env            []string
	hasEnv         bool // false if the environment could not be passed on
	definitions    []string
	hasDefinitions bool
	tooLong        []string // the names that were left out of env or definitions because of their size
	exported       []string // the names that the script passed to export
	tracksExports  bool     // whether exported is known
}

// readReport parses a report. It returns false if the shell wrote none.
func readReport(file io.Reader) (report, bool) {
	const maxReport, maxField, maxEntries = 6 << 20, 64 << 10, 16 << 10
	r := bufio.NewReader(io.LimitReader(file, maxReport))
	var fields [4]string
	for i := range fields {
		field, err := r.ReadString(0)
		if err != nil || len(field) > maxField {
			return report{}, false
		}
		fields[i] = strings.TrimSuffix(field, "\x00")
	}
	parsed := report{
		startDir: fields[0], dir: fields[1],
		exported: strings.Fields(fields[2]), tracksExports: fields[2] != "?",
		tooLong: strings.Fields(fields[3]),
	}
	state, err := wire.Read(r, 1)
	if err != nil || len(state) > maxEntries {
		return parsed, true
	}
	parsed.dir, parsed.env, parsed.hasEnv = state[0], state[1:], true
	definitions, err := wire.Read(r, 0)
	if err != nil || len(definitions) > maxEntries {
		return parsed, true
	}
	parsed.hasDefinitions = true
	for _, entry := range definitions {
		switch name := nameOf(entry); {
		case !isKept(name):
		case name == entry:
			parsed.tooLong = append(parsed.tooLong, name)
		default:
			parsed.definitions = append(parsed.definitions, entry)
		}
	}
	return parsed, true
}

// envChanges returns the exported variables that the script has set, and the bare names of those that it has
// unset. The call's own variables count only if the script has exported them.
func (r report) envChanges(startEnv, callEnv []string) []string {
	if !r.hasEnv {
		return nil
	}
	changes, ended := r.compare(byName(startEnv), r.env), byName(r.env)
	for name := range byName(callEnv) {
		switch {
		case ended[name] == "", r.tracksExports && !slices.Contains(r.exported, name):
			delete(changes, name)
		case r.tracksExports:
			changes[name] = ended[name]
		}
	}
	maps.DeleteFunc(changes, func(name, _ string) bool { return isInternal(name) })
	return changes.list()
}

// definitionChanges is like envChanges, but for definitions. The call's own variables never count. They may be
// passwords, so a definition into which the script has copied one is unset instead, and is named in dropped. A value
// that is so short that it could be there by chance is not looked for.
func (r report) definitionChanges(started entries, callEnv []string) (_, dropped []string) {
	if !r.hasDefinitions {
		return nil, nil
	}
	changes := r.compare(started, r.definitions)
	for name := range byName(callEnv) {
		delete(changes, wire.ShellVariable+name)
	}
	for _, entry := range callEnv {
		const minCopied = 8
		_, value, _ := strings.Cut(entry, "=")
		if value = unquoted.Replace(value); len(value) < minCopied {
			continue
		}
		for name, code := range changes {
			if strings.Contains(unquoted.Replace(code[len(name):]), value) {
				changes[name], dropped = name, append(dropped, name)
			}
		}
	}
	return changes.list(), dropped
}

// unquoted removes the characters that a shell adds when it quotes a value.
var unquoted = strings.NewReplacer(`\`, "", `'`, "", `"`, "", "\n", "n", "\t", "t", "\r", "r")

// compare returns the entries that turn started into ended, apart from those that were too long to report.
func (r report) compare(started entries, ended []string) entries {
	changes := byName(ended)
	for name, entry := range started {
		switch changes[name] {
		case "":
			changes[name] = name
		case entry:
			delete(changes, name)
		}
	}
	for _, name := range r.tooLong {
		delete(changes, name)
	}
	return changes
}

// isInternal reports whether an exported variable belongs to the shell or the wrapper, and so must not be saved.
func isInternal(name string) bool {
	return name == "SHLVL" || name == "_" || name == "PWD" || name == "PS1" || name == "" || strings.HasPrefix(name, wrapperPrefix)
}

// shellVariables are the variables that bash and sh set for themselves, or that act as options. They are kept only
// if they are exported.
var shellVariables = strings.Fields(`BASH BASHOPTS BASHPID BB_ASH_VERSION COLUMNS COMP_WORDBREAKS DIRSTACK EPOCHREALTIME
	EPOCHSECONDS EUID FUNCNAME FUNCNEST GLOBIGNORE GROUPS HISTCMD HISTCONTROL HISTFILE HISTFILESIZE HISTSIZE HOSTNAME
	HOSTTYPE IFS LINENO LINES MACHTYPE MAILCHECK OLDPWD OPTARG OPTERR OPTIND OSTYPE PATH PIPESTATUS POSIXLY_CORRECT PPID
	PROMPT_COMMAND PS2 PS4 RANDOM SECONDS SHELL SHELLOPTS SRANDOM TERM UID`)

// isKept reports whether a shell keeps the definition that has a name.
func isKept(name string) bool {
	kind, word, _ := strings.Cut(name, " ")
	switch kind + " " {
	case wire.ShellVariable:
		return !isInternal(word) && !strings.HasPrefix(word, "BASH_") && !slices.Contains(shellVariables, word)
	case wire.ShellFunction, wire.ShellAlias:
		return !strings.HasPrefix(word, wrapperPrefix) && !slices.Contains(wrapperBuiltins, word)
	}
	return name == wire.ShellUmask
}
