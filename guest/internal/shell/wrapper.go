//go:build linux

package shell

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// wrapperPrefix starts the names of the wrapper's own variables, which "set -a" would export.
const wrapperPrefix = "__wax_"

// wrapperBuiltins are the builtins that the wrapper needs. A function or an alias with one of these names is not
// kept, because it could break every later call.
var wrapperBuiltins = strings.Fields(": . alias builtin command compgen declare eval exec exit export local read return set shift shopt trap umask unset")

// These are the parts of the wrapper, the shell code that runs a script and then reports the shell's state.
const (
	// __wax_list prints the shell's definitions, in the form that package tenant's listDefinitions reads. Its
	// compgen saves a fork if the script has no functions.
	//
	// __wax_write prints a report in two parts. A builtin prints four fields, which works with any
	// environment. Then the REPORTER program prints the directory and environment that it inherits, and the
	// definitions. If the environment is too large for Linux to start that program, __wax_save tries again
	// without the variables of 128 KiB or more.
	wrapperSave = `
		__wax_start=$PWD __wax_saved= __wax_long=;
		__wax_list() {
			set +eux -f;
			command printf U; umask;
			command printf '\0A'; alias;
			case ${BASH_VERSION-} in "") command printf '\0V'; set;; *)
				unset IFS; unset -f exit export;
				compgen -A function -X '__wax_*' >/dev/null;
				case $? in 1) ;; *) for __wax_name in $(declare -F); do
					case $__wax_name in declare|-*|__wax_*) ;; *) command printf '\0F%s\n' "$__wax_name"; declare -f "$__wax_name";; esac;
				done;; esac;
				${__wax_drop_locals-};
				command printf '\0V'; declare -p;;
			esac;
			command printf '\0E';
		};
		__wax_write() {
			__wax_list | (
				set +eux; "$1";
				command printf '%s\0' "$__wax_start" "$PWD" "${__wax_exported-?}" "$__wax_long";
				exec REPORTER
			) >|FILE;
		};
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

	// If a script ends inside a function, that function's local variables hide the global ones. This part, for bash
	// 4.4 or later, marks each global variable with the attribute t, and unsets what it finds without that mark.
	wrapperDropLocals = `
		__wax_drop_locals() {
			for __wax_frame in "${FUNCNAME[@]}"; do
				case $__wax_frame in __wax_*|exit) continue;; esac;
				for __wax_name in $(compgen -v -X "BASH*"); do
					declare -gt "$__wax_name" && [[ ${!__wax_name@a} != *t* ]] && unset "$__wax_name";
				done;
			done;
		};
		((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)) || __wax_drop_locals=__wax_drop_locals;`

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

	// This part runs the definitions in $2, and then the script in $1. A function that uses extended patterns can be
	// parsed only with extglob.
	wrapperRun = `
		{
			${BASH_VERSION:+shopt -s extglob};
			eval "$2";
			${BASH_VERSION:+shopt -u extglob};
			${BASH_VERSION:+shopt -s expand_aliases};
		} 2>/dev/null;
		trap '{ __wax_save 0; } 2>/dev/null' EXIT;
		eval "shift 2; $1";
		{ __wax_save $?; } 2>/dev/null`

	// A login shell runs this part after its profile. Bash reads ~/.bashrc only if the profile says so. The kill keeps
	// the shell from saving a history, and from running ~/.bash_logout.
	wrapperLogin = `
		case ${BASH_VERSION-} in ?*)
			for __wax_file in ~/.bash_profile ~/.bash_login ~/.profile /dev/null; do [ -r "$__wax_file" ] && break; done;
			case $(<"$__wax_file") in *bashrc*) ;; *) . ~/.bashrc;; esac;;
		esac;
		__wax_drop_long() { :; };
		__wax_save 0;
		command kill -9 $$`
)

// wrap returns the arguments and the extra variables with which bash or sh restores definitions, runs a script, and
// then writes a report to a file.
//
// All of the code is in those variables, which the shell unsets first. In the arguments, "pgrep -f" would find the
// script's own words. On stdin, the script's commands would read it.
func wrap(script string, definitions entries, file string, trackExports bool) (args, env []string) {
	var restore strings.Builder
	for _, entry := range slices.Backward(definitions.list()) { // aliases come last, so that they expand in no other
		_, code, _ := strings.Cut(entry, "=")
		fmt.Fprintf(&restore, "command eval '%s' || :\n", strings.ReplaceAll(code, "'", `'\''`))
	}
	const self = wrapperPrefix + "wrapper"
	setArgs, unset := "set --", "unset "+self
	for _, text := range []string{script, restore.String()} {
		const pieceSize = 127 << 10 // Linux limits each variable
		setArgs += ` "`
		for piece := range slices.Chunk([]byte(text), pieceSize) {
			name := fmt.Sprint(wrapperPrefix, len(env))
			env = append(env, name+"="+string(piece))
			setArgs, unset = setArgs+"$"+name, unset+" "+name
		}
		setArgs += `"`
	}
	bash := wrapperBash + wrapperDropLocals
	if trackExports {
		bash += wrapperTrackExports
	}
	// Bash in POSIX mode is treated as sh. The eval keeps sh from parsing bash's syntax.
	code := setArgs + "; " + unset + ";" + wrapperSave +
		` case ${BASH_VERSION-}:${SHELLOPTS-} in :*|*posix*)` + wrapperSh + `; *) eval '` + bash + `';; esac;` + wrapperRun
	return []string{"bash", "-c", `eval "$` + self + `"`}, append(env, self+"="+oneLine(code, file))
}

// loginArgs returns the arguments with which bash or sh reads the login profile, and then writes a report to a file.
func loginArgs(file string) []string {
	return []string{"bash", "-l", "-i", "-c", oneLine(wrapperSave+wrapperLogin, file)}
}

// oneLine completes the wrapper's code. It is one line, so that errors show the script's own line numbers.
func oneLine(code, file string) string {
	return strings.NewReplacer("\n", " ", "\t", "", "REPORTER", wire.Shared+"/"+wire.RoleSaveShell, "FILE", file).Replace(code)
}
