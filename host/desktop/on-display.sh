# Usage: X Y KEYMAP PROGRAM ARG...
# Waits for the display, checks that the point X,Y is on it, applies KEYMAP if it is not empty, and runs the program.
x=$1 y=$2 keymap=$3
shift 3
export DISPLAY="${DISPLAY:-:0}"
quit() { echo "$2" >&2; exit "$1"; }

command -v xdotool >/dev/null || quit 90 "its image has no xdotool; create one with the image stock:desktop"
[ -e /run/desktop/drawn ] || systemctl is-system-running --wait >/dev/null 2>&1
if ! size=$(xdotool getdisplaygeometry 2>/dev/null); then
	failed=$(systemctl list-units --failed --plain --no-legend --full 2>/dev/null | cut -d' ' -f1)
	quit 90 "no X server answers at $DISPLAY; see \`systemctl status desktop\` in the session${failed:+; these units have failed: $failed}"
fi
width=${size% *} height=${size#* }
[ "$x" -lt "$width" ] && [ "$y" -lt "$height" ] || quit 91 "a point is outside the screen, which is ${width}x$height"
[ -z "$keymap" ] || echo "$keymap" | xmodmap - || exit
exec "$@"
