# Runs the ready command $1 in this bash.
#
# The SDKs' wait_for_port runs ss, which most images lack. For those, this function prints the ports on which
# a server listens: all of them, or the one that the last argument names as :PORT.
command -v ss >/dev/null || ss() {
	local wanted=${!#} table address state
	for table in tcp:0A tcp6:0A udp:07 udp6:07; do
		while read -r _ address _ state _; do
			[[ $state == "${table#*:}" ]] || continue
			address=:$((16#${address#*:}))
			[[ $wanted != :* || $wanted == "$address" ]] && echo "$address"
		done <"/proc/net/${table%:*}"
	done
}
eval "$1"
