# Debian's own file also runs mesg, which would slow every command.
if [ -n "${BASH-}" ] && [ -f ~/.bashrc ]; then
	. ~/.bashrc
fi
