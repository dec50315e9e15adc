//go:build linux

package tenant

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

const (
	maxWatchedDirs = 65536 // in one watch
	maxScanned     = 16384 // entries in watcher.scanned; a further one may be reported as created twice

	watchMask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

var errWatchedPathTooLong = limitFailure("the watched directory holds a path of over 4095 bytes")

// A watchedDir is a directory that has an inotify watch. It is not kept open, since that would delay the event
// for its removal, and keep its file system from being unmounted.
type watchedDir struct {
	watch    int32
	parent   *watchedDir // nil for the top
	name     string
	children map[string]*watchedDir

	// commit is the latest rename from a temporary file. Linux locks the directory during a rename, so no other
	// rename in the directory comes between a rename's two events.
	commit inotifyEvent
}

// relativePath returns the entry's path from the top directory.
func (e dirEntry) relativePath() string {
	names := []string{e.name}
	for dir := e.dir; dir.parent != nil; dir = dir.parent {
		names = append(names, dir.name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

func (w *watcher) pathOf(entry dirEntry) string { return w.path + "/" + entry.relativePath() }

// addTop watches the top directory and, if the watch is recursive, the directories below it.
func (w *watcher) addTop() error {
	watch, err := w.addWatch(w.path, 0)
	if err != nil {
		return err
	}
	top := &watchedDir{watch: watch}
	w.dirs[watch] = top
	if !w.recursive {
		return nil
	}
	return w.scanTree(top)
}

// addTree watches a directory and those below it, and reports what they hold, if the watch is recursive.
func (w *watcher) addTree(entry dirEntry) error {
	if !w.recursive {
		return nil
	}
	dir, err := w.addDir(entry)
	if dir == nil {
		return err
	}
	return w.scanTree(dir)
}

func (w *watcher) addWatch(path string, flags uint32) (int32, error) {
	watch, err := unix.InotifyAddWatch(w.inotify, path, watchMask|flags)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		return 0, limitFailure("the guest has no room for more inotify watches")
	}
	return int32(watch), err
}

// addDir watches one directory below the top. It returns nil if there is nothing new to scan.
func (w *watcher) addDir(entry dirEntry) (*watchedDir, error) {
	path := w.pathOf(entry)
	if isKernelFS(path) { // inotify sees next to nothing there
		return nil, nil
	}
	watch, err := w.addWatch(path, unix.IN_DONT_FOLLOW)
	if err != nil {
		return nil, w.unlessOutOfReach(err)
	}
	if known := w.dirs[watch]; known != nil {
		if known == entry.dir.children[entry.name] || known.holds(entry.dir) { // a bind mount can make a loop
			return nil, nil
		}
		// The directory has moved here, and the event for that is still in the queue.
		w.forget(known)
		return w.addDir(entry)
	}
	w.forget(entry.dir.children[entry.name])
	if len(w.dirs) == w.maxDirs {
		return nil, limitFailure("a watch covers at most " + strconv.Itoa(w.maxDirs) + " directories")
	}
	dir := &watchedDir{watch: watch, parent: entry.dir, name: entry.name}
	if entry.dir.children == nil {
		entry.dir.children = map[string]*watchedDir{}
	}
	entry.dir.children[entry.name], w.dirs[watch] = dir, dir
	return dir, nil
}

// holds reports whether other is d, or is below d.
func (d *watchedDir) holds(other *watchedDir) bool {
	for other != nil && other != d {
		other = other.parent
	}
	return other == d
}

// forget stops watching a directory and those below it. The directory may be nil, but must not be the top.
func (w *watcher) forget(dir *watchedDir) {
	if dir == nil {
		return
	}
	for _, child := range dir.children {
		w.forget(child)
	}
	_, _ = unix.InotifyRmWatch(w.inotify, uint32(dir.watch)) // fails if the directory is gone
	delete(w.dirs, dir.watch)
	delete(dir.parent.children, dir.name)
}

// scanTree reports what is in a newly watched directory, and watches and scans the directories below it.
func (w *watcher) scanTree(dir *watchedDir) error {
	for queue := []*watchedDir{dir}; len(queue) > 0; queue = queue[1:] {
		if w.dirs[queue[0].watch] != queue[0] {
			continue // it has moved since it was queued
		}
		found, err := w.scan(queue[0])
		if err != nil {
			return err
		}
		queue = append(queue, found...)
	}
	return nil
}

// scan reports the entries of one directory. It watches those that are directories, and returns them.
func (w *watcher) scan(dir *watchedDir) (found []*watchedDir, _ error) {
	file, err := os.OpenFile(w.pathOf(dirEntry{dir, ""}), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, w.unlessOutOfReach(err)
	}
	defer file.Close()
	for {
		entries, err := file.ReadDir(512)
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return found, w.unlessOutOfReach(err)
		}
		for _, listed := range entries {
			entry := dirEntry{dir, listed.Name()}
			if isTemporary(entry.name) {
				continue
			}
			if err := w.reportFound(entry, listed); err != nil {
				return nil, err
			}
			if !listed.IsDir() {
				continue
			}
			if child, err := w.addDir(entry); err != nil {
				return nil, err
			} else if child != nil {
				found = append(found, child)
			}
		}
	}
}

// reportFound reports the events that an entry would have had, if its directory had been watched from the start.
func (w *watcher) reportFound(entry dirEntry, listed os.DirEntry) error {
	if !w.started {
		return nil
	}
	if len(w.scanned) < maxScanned {
		w.scanned[entry] = true
	}
	if err := w.report(entry, wire.Created); err != nil || !listed.Type().IsRegular() {
		return err
	}
	if info, err := listed.Info(); err == nil && info.Size() > 0 {
		return w.report(entry, wire.Written)
	}
	return nil
}

// unlessOutOfReach drops an error that means that the user may not enter a directory, or that the directory has left
// its path. In the second case, an event is on its way that says where the directory went.
func (w *watcher) unlessOutOfReach(err error) error {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENAMETOOLONG:
		return errWatchedPathTooLong
	case unix.EACCES, unix.EPERM, unix.ENOENT, unix.ENOTDIR, unix.ELOOP:
		// No event comes if a directory above the top is renamed, and then every path fails.
		var top unix.Stat_t
		if err := unix.Stat(w.path, &top); err != nil {
			return err
		}
		if top.Dev != w.top.Dev || top.Ino != w.top.Ino {
			return unix.ENOENT
		}
		return nil
	}
	return err
}
