# Unpacks the tar $1, and moves its file or directory $2 to $3, with the owner $4 and any mode $5.
# A relative destination starts in the home of the user $6, if that is not empty.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
[ -z "$6" ] || cd "$(getent passwd "$6" | cut -d: -f6)"
case $3 in /*) to=$3 ;; *) to=./$3 ;; esac
case $4 in *:*) owner=$4 ;; *) owner=$4:$(id -g "$4" 2>/dev/null || echo "$4") ;; esac
files=$(mktemp -d /.template-XXXXXX)
chmod 755 "$files"
tar --extract --file="$1" --directory="$files" --no-same-owner
from=$files/$2
chown -hR "$owner" "$from"
[ -z "$5" ] || [ -L "$from" ] || chmod -R "$5" "$from"
# Each directory that this makes belongs to the owner too.
make_dir() { [ -d "$1" ] || { make_dir "$(dirname "$1")" && mkdir -p "$1" && chown "$owner" "$1"; }; }
if [ -d "$from" ] && [ ! -L "$from" ]; then
	make_dir "$to"
	tar --create --directory="$from" . | tar --extract --directory="$to" --keep-directory-symlink --no-overwrite-dir
else
	case $to in */) make_dir "$to" ;; *) make_dir "$(dirname "$to")" ;; esac
	mv -f "$from" "$to"
fi
rm -rf "$files"
