//go:build linux

package calls

import (
	"bufio"
	"io"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// wrapperPrefix starts the names of the wrapper's own variables, which "set -a" would export.
const wrapperPrefix = "__wax_"

// The parts of the wrapper: the shell code that runs a script, and then has the shell report its state.
const (
	// __wax_write prints a shellReport: four fields from a builtin, which works whatever the environment holds,
	// and then the directory and environment from a program that inherits them. If Linux refuses to start
	// that program, __wax_save tries again without the variables of 128 KiB or more.
	wrapperSave = `
		__wax_start=$PWD __wax_saved= __wax_long=;
		__wax_write() (
			set +eux; "$1";
			command printf '%s\0' "$__wax_start" "$PWD" "${__wax_exported-?}" "$__wax_long";
			exec REPORTER
		) >|FILE;
		__wax_save() {
			case $__wax_saved in "") __wax_saved=1; __wax_write : || __wax_write __wax_drop_long || :;; esac;
			return "$1";
		};
		__wax_save_unless_subshell() {
			IFS=' ' command read -r __wax_pid __wax_rest </proc/self/stat && case $__wax_pid in $$) __wax_save 0;; esac;
			return "$1";
		};`

	// A script may replace the EXIT trap, so exit saves the state too, and so does a failure under "set -e".
	// The "&&" and "||" carry $? to a bare exit.
	wrapperBash = `
		exit() { { __wax_save_unless_subshell $?; } 2>/dev/null && builtin exit "$@" || builtin exit "$@"; };
		trap "{ case \$- in *e*) __wax_save_unless_subshell 0;; esac; } 2>/dev/null" ERR;
		__wax_is_long() { local LC_ALL=C; ((${#1} >= 131072)); };
		__wax_drop_long() {
			while IFS= read -r __wax_name; do
				__wax_is_long "$__wax_name=${!__wax_name}" && builtin export -n "$__wax_name" && __wax_long+=" $__wax_name";
			done <<<"$(compgen -e)";
		};`

	// To export one of the call's own variables may change nothing in the environment, so export takes notes.
	wrapperNoteExports = `
		__wax_exported=" ";
		export() {
			builtin export "$@" && {
				local __wax_name;
				for __wax_name in "${@%%=*}"; do __wax_exported="${__wax_exported/" $__wax_name "/ }$__wax_name "; done;
			} 2>/dev/null;
		};`

	// In sh, only an alias can take the name of a special builtin.
	wrapperSh = `
		__wax_exit() { { __wax_save_unless_subshell $?; } 2>/dev/null && command exit "$@" || command exit "$@"; };
		alias exit=__wax_exit;
		__wax_drop_if_long() { [ ${#1} -lt 131072 ] || { unset "${1%%=*}"; __wax_long="$__wax_long ${1%%=*}"; }; };
		__wax_drop_long() { alias export=__wax_drop_if_long; eval "$(command export -p)"; };`

	wrapperRun = `
		trap '{ __wax_save 0; } 2>/dev/null' EXIT;
		eval "shift; $1";
		{ __wax_save $?; } 2>/dev/null`
)

// shellWrapper returns code for bash or sh that runs the script in $1, and leaves a shellReport in a file
// with the help of the program reporter. It is one line, so that errors give the script's line numbers.
func shellWrapper(reporter, file string, noteExports bool) string {
	bash := wrapperBash
	if noteExports {
		bash += wrapperNoteExports
	}
	// Bash in its POSIX mode counts as sh. The eval keeps sh from parsing what only bash can.
	code := wrapperSave + ` case ${BASH_VERSION-}:${SHELLOPTS-} in :*|*posix*)` + wrapperSh + `; *) eval '` + bash + `';; esac;` + wrapperRun
	return strings.NewReplacer("\n", " ", "\t", "", "REPORTER", reporter, "FILE", file).Replace(code)
}

// A shellReport is the state of a script's shell as that ends. The tenant writes it.
type shellReport struct {
	startDir, dir string
	env           []string
	hasEnv        bool     // false if the environment could not be passed on
	tooLong       []string // the names that env lacks because of their size
	exported      []string // the names that the script gave to export
	notedExports  bool     // whether exported is known
}

// readShellReport returns false if the shell has left no report.
func readShellReport(file io.Reader) (shellReport, bool) {
	const maxReport = 4 << 20
	r := bufio.NewReader(io.LimitReader(file, maxReport))
	var fields [4]string
	for i := range fields {
		field, err := r.ReadString(0)
		if err != nil {
			return shellReport{}, false
		}
		fields[i] = strings.TrimSuffix(field, "\x00")
	}
	report := shellReport{
		startDir: fields[0], dir: fields[1],
		exported: strings.Fields(fields[2]), notedExports: fields[2] != "?",
		tooLong: strings.Fields(fields[3]),
	}
	if state, err := wire.Read(r, 1); err == nil {
		report.dir, report.env, report.hasEnv = state[0], state[1:], true
	}
	return report, true
}
