//go:build linux

package shell

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// The wrapper is the shell code that runs a script and then reports the shell's state. It uses only builtins. Bash
// takes about as long to parse 4 KB of code as to start, so what most calls don't need is in a library, which
// the wrapper reads on demand.
//
//go:embed library.sh
var library []byte

// libraryFile is where the library is in the shared directory.
const libraryFile = "/shell.sh"

// wrapperPrefix starts the names of the wrapper's own variables, which "set -a" would export.
const wrapperPrefix = "__wax_"

// wrapperBuiltins are the builtins that the wrapper needs. A function or an alias with one of these names is not
// kept, because it could break every later call.
var wrapperBuiltins = strings.Fields(": . alias builtin command compgen declare eval exec exit export local read return set shift shopt trap umask unset")

// These are the parts of the wrapper. Each is one line, so that errors show the script's own line numbers.
const (
	loadLibrary = `command . ` + wire.Shared + libraryFile

	// __wax_write prints a report, in the form that parseReport reads. Its arguments are a command that lists the
	// variables and the functions.
	wrapperWrite = `__wax_write() { ` +
		`command printf '%s\0' "$__wax_start" "${__wax_exported-?}" "${PWD-}";` +
		`command test . -ef "${PWD-}" || command pwd -P;` +
		`command printf '\0U'; umask; command printf '\0A'; alias; command printf '\0V';` +
		`"$@" && command printf '\0E'; };`

	// __wax_save writes the report, once. Bash needs neither the library nor a fork for that, if the script has no
	// functions. The trap is for a script that has limited the size of files.
	wrapperSave = `__wax_save() { case ${__wax_saved-} in "") __wax_saved=1; trap "" XFSZ;` +
		`{ command test "${BASH_VERSION-}" && { unset -f exit export; compgen -A function -X '__wax_*';` +
		`command test "$?${FUNCNAME[1]-}" = 1; } && __wax_write declare -p; } >|"$__wax_file" ||` +
		`{ ` + loadLibrary + ` && __wax_save_fully; } || :;; esac; return "$1"; };`

	// A script may replace the EXIT trap, so the exit command saves the state too, as does a failure under "set -e".
	wrapperSaveEarly = `__wax_early() { ` + loadLibrary + ` && __wax_save_unless_subshell; return "$1"; };`

	// The "&&" and "||" preserve $? for an exit without an argument. The eval keeps sh from parsing bash's syntax.
	wrapperBash = `eval 'exit() { { __wax_early $?; } 2>/dev/null && builtin exit "$@" || builtin exit "$@"; }';` +
		`trap '{ case $- in *e*) __wax_early 0 || :;; esac; } 2>/dev/null' ERR;`

	// Exporting one of the call's own variables may leave the environment unchanged, so export records the
	// names that it is given.
	wrapperTrackExports = `eval '__wax_exported=" "; export() { builtin export "$@" && { local __wax_name;` +
		`for __wax_name in "${@%%=*}"; do __wax_exported="${__wax_exported/" $__wax_name "/ }$__wax_name "; done;` +
		`} 2>/dev/null; }';`

	// In sh, only an alias can override a special builtin.
	wrapperSh = `eval '__wax_exit() { { __wax_early $?; } 2>/dev/null && command exit "$@" || command exit "$@"; }';` +
		`alias exit=__wax_exit;`

	// This part runs the definitions in $2. A function that uses extended patterns can be parsed only with extglob.
	wrapperRestore = `{ ${BASH_VERSION:+shopt -s extglob}; eval "$2"; ${BASH_VERSION:+shopt -u extglob}; } 2>/dev/null;`

	// This part runs the script in $1.
	wrapperRun = `${BASH_VERSION:+shopt -s expand_aliases};` +
		`trap '{ __wax_save 0; } 2>/dev/null' EXIT; eval "shift 2; $1"; { __wax_save $?; } 2>/dev/null`

	// A login shell runs this part after its profile. Bash reads ~/.bashrc only if the profile says so. The kill keeps
	// the shell from saving a history, and from running ~/.bash_logout.
	wrapperLogin = `case ${BASH_VERSION-} in ?*) ` +
		`for __wax_name in ~/.bash_profile ~/.bash_login ~/.profile /dev/null; do [ -r "$__wax_name" ] && break; done;` +
		`case $(<"$__wax_name") in *bashrc*) ;; *) . ~/.bashrc;; esac;; esac;` +
		`__wax_save 0; command kill -9 $$`
)

// reportTo returns the start of a wrapper whose report goes to a file.
func reportTo(file string) string {
	return `__wax_start=$PWD __wax_file=` + file + `;` + wrapperWrite + wrapperSave
}

// wrap returns the arguments and the extra variables with which bash or sh restores definitions, runs a script, and
// then writes a report to a file.
//
// All of the code is in those variables, which the shell unsets first. In the arguments, "pgrep -f" would find the
// script's own words. On stdin, the script's commands would read it.
func wrap(script string, definitions entries, file string, trackExports bool) (args, env []string) {
	var restore strings.Builder
	for _, entry := range slices.Backward(definitions.list()) { // aliases come last, so that they expand in no other
		if _, code, _ := strings.Cut(entry, "="); entry != defaultUmask {
			restore.WriteString("command eval '" + strings.ReplaceAll(code, "'", `'\''`) + "' || :\n")
		}
	}
	const self = wrapperPrefix + "wrapper"
	setArgs, unset := "set --", "unset "+self
	for _, text := range []string{script, restore.String()} {
		const pieceSize = 127 << 10 // Linux limits each variable
		setArgs += ` "`
		for piece := range slices.Chunk([]byte(text), pieceSize) {
			name := wrapperPrefix + strconv.Itoa(len(env))
			env = append(env, name+"="+string(piece))
			setArgs, unset = setArgs+"$"+name, unset+" "+name
		}
		setArgs += `"`
	}
	bash, run := wrapperBash, wrapperRun
	if trackExports {
		bash += wrapperTrackExports
	}
	if restore.Len() > 0 {
		run = wrapperRestore + run
	}
	// Bash in POSIX mode is treated as sh.
	code := setArgs + ";" + unset + ";" + reportTo(file) + wrapperSaveEarly +
		`case ${BASH_VERSION-}:${SHELLOPTS-} in :*|*posix*) ` + wrapperSh + `; *) ` + bash + `; esac;` + run
	return []string{"bash", "-c", `eval "$` + self + `"`}, append(env, self+"="+code)
}

// loginArgs returns the arguments with which bash or sh reads the login profile, and then writes a report to a file.
func loginArgs(file string) []string {
	return []string{"bash", "-l", "-i", "-c", reportTo(file) + wrapperLogin}
}
