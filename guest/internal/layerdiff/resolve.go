//go:build linux

package layerdiff

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A finder looks up paths below one directory, and follows no link. It keeps the directory of the last path open.
type finder struct {
	top     *file
	dirPath string // empty, or ends with a slash
	dir     *dir
}

// find returns the file at a clean, relative path, or nil. The empty path is the top. The file is valid until the next call.
func (r *finder) find(path string) (*file, error) {
	if path == "" {
		return r.top, nil
	}
	split := strings.LastIndexByte(path, '/') + 1
	rest, below := strings.CutPrefix(path[:split], r.dirPath)
	var err error
	if r.dir == nil || !below {
		r.close()
		rest = path[:split]
		r.dir, err = r.top.openDir()
	}
	for rest != "" && err == nil {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		r.dir, err = r.dir.enter(name)
	}
	if err != nil {
		return nil, err
	}
	r.dirPath = path[:split]
	return r.dir.lookUp(path[split:])
}

func (r *finder) close() {
	r.dir.close()
	r.dir = nil
}

// enter closes d, and returns one of its directories, or nil.
func (d *dir) enter(name string) (*dir, error) {
	defer d.close()
	f, err := d.lookUp(name)
	if err != nil {
		return nil, err
	}
	return f.openDir()
}

// resolveInEach returns, for each snapshot, the clean path with no link in it of the directory that an absolute path leads to.
// One of the two may be empty.
func resolveInEach(snapshots [2]*snapshot, path string) (resolved [2]string, err error) {
	for i, s := range snapshots {
		if resolved[i], err = s.resolve(path); err != nil {
			return resolved, err
		}
	}
	if resolved == [2]string{} {
		err = &wire.Failure{Step: wire.StepDirectory, Message: fmt.Sprintf(
			"%.200q is not a directory of the session's root disk, before the changes or after them; name one that is", path)}
	}
	return resolved, err
}

// resolve follows links as Linux would, within the tenant's root. It returns "" if the path leads to no directory.
func (s *snapshot) resolve(path string) (string, error) {
	const maxLinks = 40
	r := finder{top: s.root}
	defer r.close()
	resolved, links := "", 0
	for rest := path; rest != ""; {
		var name string
		switch name, rest, _ = strings.Cut(rest, "/"); name {
		case "", ".":
			continue
		case "..":
			resolved = resolved[:max(0, strings.LastIndexByte(resolved, '/'))]
			continue
		}
		next := resolved + "/" + name
		if len(next) > wire.MaxDiffPath || links > maxLinks {
			return "", &wire.Failure{Step: wire.StepPath, Message: fmt.Sprintf(
				"%.200q leads through over %d links, or to a path of over %d bytes; name another directory", path, maxLinks, wire.MaxDiffPath)}
		}
		f, err := r.find(next[1:])
		switch {
		case f.is(unix.S_IFDIR):
			resolved = next
		case f.is(unix.S_IFLNK):
			target, err := f.readLink(s.buffer(0))
			if err != nil {
				return "", err
			}
			if strings.HasPrefix(target, "/") {
				resolved = ""
			}
			rest = target + "/" + rest
			links++
		default:
			return "", err
		}
	}
	return "/" + strings.TrimPrefix(resolved, "/"), nil
}
