//go:build linux

package shell

import (
	"bufio"
	"io"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// wrapperPrefix starts the names of the wrapper's own variables, which "set -a" would export.
const wrapperPrefix = "__wax_"

// These are the parts of the wrapper, the shell code that runs a script and then reports the shell's state.
const (
	// __wax_write prints a report in two parts. A builtin prints four fields, which works with any
	// environment. Then the REPORTER program prints the directory and environment that it inherits. If the
	// environment is too large for Linux to start that program, __wax_save tries again without the
	// variables of 128 KiB or more.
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

	// A script may replace the EXIT trap, so the exit command saves the state too, as does a failure under
	// "set -e". The "&&" and "||" preserve $? for an exit without an argument.
	wrapperBash = `
		exit() { { __wax_save_unless_subshell $?; } 2>/dev/null && builtin exit "$@" || builtin exit "$@"; };
		trap "{ case \$- in *e*) __wax_save_unless_subshell 0;; esac; } 2>/dev/null" ERR;
		__wax_is_long() { local LC_ALL=C; ((${#1} >= 131072)); };
		__wax_drop_long() {
			while IFS= read -r __wax_name; do
				__wax_is_long "$__wax_name=${!__wax_name}" && builtin export -n "$__wax_name" && __wax_long+=" $__wax_name";
			done <<<"$(compgen -e)";
		};`

	// Exporting one of the call's own variables may leave the environment unchanged, so export records the
	// names that it is given.
	wrapperTrackExports = `
		__wax_exported=" ";
		export() {
			builtin export "$@" && {
				local __wax_name;
				for __wax_name in "${@%%=*}"; do __wax_exported="${__wax_exported/" $__wax_name "/ }$__wax_name "; done;
			} 2>/dev/null;
		};`

	// In sh, only an alias can override a special builtin.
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

// wrapperScript returns code for bash or sh that runs the script in $1, and then uses the reporter program
// to write a report to a file. The code is one line, so that errors show the script's own line numbers.
func wrapperScript(reporter, file string, trackExports bool) string {
	bash := wrapperBash
	if trackExports {
		bash += wrapperTrackExports
	}
	// Bash in POSIX mode is treated as sh. The eval keeps sh from parsing bash's syntax.
	code := wrapperSave + ` case ${BASH_VERSION-}:${SHELLOPTS-} in :*|*posix*)` + wrapperSh + `; *) eval '` + bash + `';; esac;` + wrapperRun
	return strings.NewReplacer("\n", " ", "\t", "", "REPORTER", reporter, "FILE", file).Replace(code)
}

// A report is the state of a shell as its script ends. The tenant writes it, so it can't be trusted.
type report struct {
	startDir, dir string
	env           []string
	hasEnv        bool     // false if the environment could not be passed on
	tooLong       []string // the variables that were left out of env because of their size
	exported      []string // the names that the script passed to export
	tracksExports bool     // whether exported is known
}

// readReport parses a report. It returns false if the shell wrote none.
func readReport(file io.Reader) (report, bool) {
	const maxReport = 4 << 20
	r := bufio.NewReader(io.LimitReader(file, maxReport))
	var fields [4]string
	for i := range fields {
		field, err := r.ReadString(0)
		if err != nil {
			return report{}, false
		}
		fields[i] = strings.TrimSuffix(field, "\x00")
	}
	parsed := report{
		startDir: fields[0], dir: fields[1],
		exported: strings.Fields(fields[2]), tracksExports: fields[2] != "?",
		tooLong: strings.Fields(fields[3]),
	}
	if state, err := wire.Read(r, 1); err == nil {
		parsed.dir, parsed.env = state[0], state[1:]
		parsed.hasEnv = true
	}
	return parsed, true
}
