# What a template's steps do as root. Each RUN has this script, and then a call of one of its functions.
PATH=/usr/sbin:/usr/bin:/sbin:/bin

# add_user USER creates a user, unless that exists.
add_user() {
	if id "$1" >/dev/null 2>&1; then
		return
	elif command -v useradd >/dev/null; then
		useradd --create-home --user-group --shell /bin/bash "$1"
	else
		adduser -D -s /bin/bash "$1"
	fi
}

# set_up_user USER also gives the user sudo with no password, /code and the directories in /usr/local, as stock:e2b-base does.
set_up_user() {
	[ -x /bin/bash ] || { echo "the image has no /bin/bash, in which E2B's SDKs run every command" >&2 && exit 1; }
	add_user "$1"
	mkdir -p /code /etc/sudoers.d /usr/local/bin
	echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"
	chmod 440 "/etc/sudoers.d/$1"
	chown "$1" /code
	find /usr/local -type d -user root -exec chown "$1" {} +
}

# with_group OWNER prints USER:GROUP. The default group is the user's own.
with_group() {
	case $1 in *:*) echo "$1" ;; *) echo "$1:$(id -g "$1" 2>/dev/null || echo "$1")" ;; esac
}

# make_dir OWNER PATH gives the owner each directory that it has to make.
make_dir() {
	[ -d "$2" ] && return
	make_dir "$1" "$(dirname -- "$2")"
	[ -d "$2" ] || { mkdir -- "$2" && chown -- "$(with_group "$1")" "$2"; }
}

# copy TAR SOURCE DESTINATION OWNER MODE USER moves a file or a directory from a tar to its destination.
# If USER is not empty, a relative destination starts in that user's home.
copy() {
	[ -z "$6" ] || cd "$(getent passwd "$6" | cut -d: -f6)"
	case $3 in /*) to=$3 ;; *) to=./$3 ;; esac
	files=$(mktemp -d /.template-XXXXXX)
	from=$files/$2
	tar --extract --file="$1" --directory="$files" --no-same-owner
	chown -hR "$(with_group "$4")" "$from"
	[ -z "$5" ] || [ -L "$from" ] || chmod -R "$5" "$from"
	if [ -d "$from" ] && [ ! -L "$from" ]; then
		make_dir "$4" "$to"
		tar --create --directory="$from" . | tar --extract --directory="$to" --keep-directory-symlink --no-overwrite-dir
	else
		case $to in */) make_dir "$4" "$to" ;; *) make_dir "$4" "$(dirname "$to")" ;; esac
		mv -f "$from" "$to"
	fi
	rm -rf "$files"
}
