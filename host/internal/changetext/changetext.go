// Package changetext describes the changes of a diff, for people and for models.
package changetext

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host"
)

// Line describes a change in one line, with absolute paths. dir is the directory of the diff.
func Line(dir string, c host.Change) string {
	v := c.New
	if v == nil {
		v = c.Old
	}
	line := fmt.Sprintf("%-7s  %-4s  %s  %s", c.Kind, Type(v.Mode), Permissions(v.Mode), Quote(path.Join(dir, v.Path)))
	if v.Target != "" {
		line += " -> " + Quote(v.Target)
	}
	if details := details(dir, c); len(details) > 0 {
		line += " (" + strings.Join(details, ", ") + ")"
	}
	return line
}

// details says how the two versions of a file differ.
func details(dir string, c host.Change) (all []string) {
	before, after := c.Old, c.New
	if before == nil || after == nil {
		return nil
	}
	note := func(differs bool, format string, args ...any) {
		if differs {
			all = append(all, fmt.Sprintf(format, args...))
		}
	}
	sameType := before.Mode.Type() == after.Mode.Type()
	note(c.Kind == host.Renamed, "from %s", Quote(path.Join(dir, before.Path)))
	note(!sameType, "was a %s", Type(before.Mode))
	note(c.ContentsDiffer, "contents")
	note(sameType && before.Target != after.Target, "target was %s", Quote(before.Target))
	note(sameType && before.Mode != after.Mode, "mode was %s", Permissions(before.Mode))
	note(before.UID != after.UID || before.GID != after.GID, "owner %d:%d to %d:%d", before.UID, before.GID, after.UID, after.GID)
	note(c.XattrsDiffer, "attributes")
	return all
}

// Type returns "file", "dir", "link", "fifo", "socket" or "device".
func Type(mode fs.FileMode) string {
	switch mode.Type() {
	case 0:
		return "file"
	case fs.ModeDir:
		return "dir"
	case fs.ModeSymlink:
		return "link"
	case fs.ModeNamedPipe:
		return "fifo"
	case fs.ModeSocket:
		return "socket"
	default:
		return "device"
	}
}

// Permissions returns the four octal digits that chmod takes.
func Permissions(mode fs.FileMode) string {
	bits := uint32(mode.Perm())
	for flag, bit := range map[fs.FileMode]uint32{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return fmt.Sprintf("%04o", bits)
}

// Quote returns a name as a Go string literal if it could act on a terminal, or pass for more than one word.
func Quote(name string) string {
	if quoted := strconv.Quote(name); name == "" || len(quoted) != len(name)+2 || strings.Contains(name, " ") {
		return quoted
	}
	return name
}
