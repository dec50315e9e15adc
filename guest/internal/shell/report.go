//go:build linux

package shell

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A reportFile is a file in the shared directory, which the tenant can write but not read.
type reportFile struct {
	name string
	fd   int
}

func newReportFile() (*reportFile, error) {
	f := &reportFile{name: "/shell-" + rand.Text()}
	var err error
	if f.fd, err = unix.Open(wire.StagedShared+f.name, unix.O_RDONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0); err != nil {
		return nil, &fs.PathError{Op: "create", Path: f.tenantPath(), Err: err}
	}
	_ = unix.Fchmod(f.fd, 0o622) // can't fail, because the init owns the file
	return f, nil
}

func (f *reportFile) tenantPath() string { return wire.Shared + f.name }

func (f *reportFile) remove() {
	_ = unix.Unlink(wire.StagedShared + f.name)
	unix.Close(f.fd)
}

// read returns false if the shell wrote no report.
func (f *reportFile) read() (report, bool) {
	var stat unix.Stat_t
	if unix.Fstat(f.fd, &stat) != nil {
		return report{}, false
	}
	// The tenant may still be writing, and a sparse file can claim any size. So only the allocated size is read.
	const blockSize = 512
	return parseReport(io.LimitReader(f, min(stat.Size, stat.Blocks*blockSize)))
}

// Read implements io.Reader. It is cheaper than making an os.File.
func (f *reportFile) Read(p []byte) (int, error) {
	n, err := unix.Read(f.fd, p)
	if n <= 0 {
		return 0, cmp.Or(err, io.EOF)
	}
	return n, nil
}

// A report is the state of a shell as its script ends. The tenant writes it, so it can't be trusted.
type report struct {
	startDir, dir  string
	env            []string
	hasEnv         bool // false if the environment could not be listed
	definitions    []string
	hasDefinitions bool
	tooLong        []string // the names that were left out of env or definitions because of their size
	exported       []string // the names that the script passed to export
	tracksExports  bool     // whether exported is known
}

// parseReport returns false if the shell wrote no report.
//
// A report starts with four fields, each of which ends with a NUL: the directory at the start, the names that were
// passed to export or else "?", $PWD, and a line with the directory's real path if $PWD is wrong. The rest is for
// parseListing.
func parseReport(from io.Reader) (report, bool) {
	const maxField = 64 << 10
	in := &scanner{Reader: bufio.NewReader(from)}
	var fields [4]string
	for i := range fields {
		var found bool
		if fields[i], found = in.section(); !found || len(fields[i]) > maxField {
			return report{}, false
		}
	}
	listed, complete := parseListing(in)
	parsed := report{
		startDir: fields[0], dir: cmp.Or(strings.TrimSuffix(fields[3], "\n"), fields[2]),
		exported: strings.Fields(fields[1]), tracksExports: fields[1] != "?",
		env: listed.env, hasEnv: complete && listed.hasAllEnv(),
		definitions: listed.definitions, tooLong: listed.tooLong,
	}
	parsed.hasDefinitions = parsed.hasEnv && listed.hasAllDefinitions()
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
	// A shell can't list or change a variable whose name it can't parse. An exported function is one of those, but it
	// becomes a definition.
	maps.DeleteFunc(changes, func(name, _ string) bool {
		return isInternal(name) || !isIdentifier(name) && !strings.HasPrefix(name, "BASH_FUNC_")
	})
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
		delete(changes, variablePrefix+name)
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
	switch name {
	case "", "_", "SHLVL", "PWD", "PS1", "SHELLOPTS", "BASHOPTS":
		return true
	}
	return strings.HasPrefix(name, wrapperPrefix)
}

func isIdentifier(name string) bool {
	return strings.Trim(name, "_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz") == "" && strings.TrimLeft(name, "0123456789") == name
}

// shellVariables are the variables that bash and sh set for themselves, or that act as options. They are kept only
// if they are exported.
var shellVariables = slices.Sorted(strings.FieldsSeq(`BASH BASHPID BB_ASH_VERSION COLUMNS COMP_WORDBREAKS DIRSTACK EPOCHREALTIME
	EPOCHSECONDS EUID FUNCNAME FUNCNEST GLOBIGNORE GROUPS HISTCMD HISTCONTROL HISTFILE HISTFILESIZE HISTSIZE HOSTNAME
	HOSTTYPE IFS LINENO LINES MACHTYPE MAILCHECK OLDPWD OPTARG OPTERR OPTIND OSTYPE PATH PIPESTATUS POSIXLY_CORRECT PPID
	PROMPT_COMMAND PS2 PS4 RANDOM SECONDS SHELL SRANDOM TERM UID`))

// isKept reports whether a shell keeps the definition that has a name.
func isKept(name string) bool {
	kind, word, _ := strings.Cut(name, " ")
	switch kind + " " {
	case variablePrefix:
		return isKeptVariable(word)
	case functionPrefix, aliasPrefix:
		return !strings.HasPrefix(word, wrapperPrefix) && !slices.Contains(wrapperBuiltins, word)
	}
	return name == umaskName
}

// isKeptVariable reports whether a shell keeps a variable that is not exported.
func isKeptVariable(name string) bool {
	if isInternal(name) || strings.HasPrefix(name, "BASH_") {
		return false
	}
	_, isOwn := slices.BinarySearch(shellVariables, name)
	return !isOwn
}
