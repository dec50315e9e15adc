package changetext

import (
	"io/fs"
	"testing"

	"github.com/waxvm/waxvm/host"
)

func TestLine(t *testing.T) {
	type version = host.FileVersion
	const link = fs.ModeSymlink | 0o777
	for want, change := range map[string]host.Change{
		"added    file  0644  /app/é": {Kind: host.Added, New: &version{Path: "é", Mode: 0o644}},
		"removed  dir   1777  /app":   {Kind: host.Removed, Old: &version{Path: ".", Mode: fs.ModeDir | fs.ModeSticky | 0o777}},
		"changed  file  4755  /app/a (contents, mode was 0644, owner 0:0 to 1:2, attributes)": {
			Kind: host.Changed, ContentsDiffer: true, XattrsDiffer: true,
			Old: &version{Path: "a", Mode: 0o644}, New: &version{Path: "a", Mode: fs.ModeSetuid | 0o755, UID: 1, GID: 2},
		},
		"changed  link  0777  /app/a -> b (was a fifo)": {
			Kind: host.Changed, Old: &version{Path: "a", Mode: fs.ModeNamedPipe}, New: &version{Path: "a", Mode: link, Target: "b"},
		},
		`renamed  link  0777  "/app/\x1b[2J\nadded" -> "\u202e" (from "/app/a (contents)", target was "\xff")`: {
			Kind: host.Renamed,
			Old:  &version{Path: "a (contents)", Mode: link, Target: "\xff"}, New: &version{Path: "\x1b[2J\nadded", Mode: link, Target: "\u202e"},
		},
	} {
		if got := Line("/app", change); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
