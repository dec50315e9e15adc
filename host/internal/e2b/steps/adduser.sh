# Creates the user $1, unless it exists. With a second argument, the user also gets sudo with no password,
# and owns /code and the directories in /usr/local, as in stock:e2b-base.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
[ -x /bin/bash ] || { echo "the image has no /bin/bash, in which E2B's SDKs run every command" >&2; exit 1; }
if id "$1" >/dev/null 2>&1; then
	:
elif command -v useradd >/dev/null; then
	useradd --create-home --user-group --shell /bin/bash "$1"
else
	adduser -D -s /bin/bash "$1"
fi
[ -n "$2" ] || exit 0
mkdir -p /code /etc/sudoers.d /usr/local/bin
echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"
chmod 440 "/etc/sudoers.d/$1"
chown "$1" /code
find /usr/local -type d -user root -exec chown "$1" {} +
