# The parts of a named shell's wrapper that most calls don't need. See wrapper.go.
# This file may be read after a script has defined its own aliases and functions.

__wax_save_unless_subshell() {
	IFS=' ' command read -r __wax_pid __wax_rest </proc/self/stat && case $__wax_pid in $$) __wax_save 0 ;; esac
}

__wax_save_fully() {
	(set +eux -f; __wax_write __wax_list) >|"$__wax_file"
}

case ${BASH_VERSION-} in "")
	__wax_list() { command export -p && command set; }
	return ;; # sh can't parse the rest
esac

__wax_list() {
	((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)) || __wax_drop_locals
	declare -p || return
	unset IFS
	unset -f exit export
	for __wax_name in $(declare -F); do
		case $__wax_name in
		declare | __wax_*) ;;
		-*) __wax_flags=$__wax_name ;;
		*)
			command printf '\0F%s\n' "$__wax_name"
			declare -f "$__wax_name"
			case $__wax_flags in *x*) command printf 'declare -fx %q\n' "$__wax_name" ;; esac ;;
		esac
	done
}

# If a script ends inside a function, that function's local variables hide the global ones. This marks each global
# variable with the attribute t, and unsets what it finds without that mark, unless that is exported.
__wax_drop_locals() {
	for __wax_frame in "${FUNCNAME[@]}"; do
		case $__wax_frame in __wax_* | exit) continue ;; esac
		eval "__wax_names=($(compgen -v -X 'BASH*'))" # unlike word splitting, this works with any IFS
		for __wax_name in "${__wax_names[@]}"; do
			declare -gt "$__wax_name" && [[ ${!__wax_name@a} != *[tx]* ]] && unset "$__wax_name"
		done
	done
}
