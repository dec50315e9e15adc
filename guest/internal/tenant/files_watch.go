//go:build linux

package tenant

import (
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A watcher turns inotify's events into wire.FileEvents. It keeps track of its directories in files_watchdirs.go.
type watcher struct {
	inotify   int
	path      string      // of the top directory
	top       unix.Stat_t // of the top directory, when the watch began
	recursive bool
	maxDirs   int
	dirs      map[int32]*watchedDir // by watch descriptor
	events    pager
	started   bool // false during the first scan, which reports nothing

	// scanned has the entries that a scan has reported as created, and for which inotify may have an event too.
	scanned map[dirEntry]bool
}

// A dirEntry is a name in a watched directory.
type dirEntry struct {
	dir  *watchedDir
	name string
}

// watch reports the changes in a directory until that fails. If all goes well, the init ends it by killing the helper.
func (s *fileServer) watch(r *wire.FileRequest) error {
	w, err := newWatcher(r.Path, r.Has(wire.Recursive), maxWatchedDirs, s.control)
	if err != nil {
		return err
	}
	defer unix.Close(w.inotify)
	err = wire.WriteOK(s.control)
	for err == nil {
		if err = w.drain(s.buffer[:64<<10]); err == nil {
			err = w.wait()
		}
	}
	return err
}

// newWatcher returns once the watch is in place. The caller must close the watcher's inotify descriptor.
func newWatcher(path string, recursive bool, maxDirs int, to io.Writer) (*watcher, error) {
	w := &watcher{
		path: path, recursive: recursive, maxDirs: maxDirs, events: pager{to: to},
		dirs: map[int32]*watchedDir{}, scanned: map[dirEntry]bool{},
	}
	err := unix.Stat(path, &w.top)
	if err != nil {
		return nil, err
	}
	if w.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		return nil, limitFailure("the guest has no room for another inotify instance: " + err.Error())
	}
	if err := w.addTop(); err != nil {
		unix.Close(w.inotify)
		return nil, err
	}
	w.started = true
	return w, nil
}

func limitFailure(message string) error { return &wire.Failure{Step: wire.StepLimit, Message: message} }

// wait waits until inotify may have events.
func (w *watcher) wait() error {
	_, err := unix.Poll([]unix.PollFd{{Fd: int32(w.inotify), Events: unix.POLLIN}}, -1)
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}

// drain reports events until inotify has no more.
func (w *watcher) drain(buffer []byte) error {
	for {
		n, err := unix.Read(w.inotify, buffer)
		if errors.Is(err, unix.EAGAIN) {
			clear(w.scanned) // any later event is about something that no scan has seen
			return nil
		} else if err != nil {
			return err
		}
		for event, rest, ok := cutInotifyEvent(buffer[:n]); ok && err == nil; event, rest, ok = cutInotifyEvent(rest) {
			err = w.handle(event)
		}
		// The events that came before a failure are sent too.
		if err := errors.Join(err, w.events.flush()); err != nil {
			return err
		}
	}
}

// An inotifyEvent is Linux's struct inotify_event.
type inotifyEvent struct {
	watch        int32
	mask, cookie uint32
	name         string // empty for an event about the watched directory itself
}

func (e inotifyEvent) has(bits uint32) bool { return e.mask&bits != 0 }

// cutInotifyEvent parses the first event in data. It reports false if there is no whole event.
func cutInotifyEvent(data []byte) (event inotifyEvent, rest []byte, ok bool) {
	if len(data) < unix.SizeofInotifyEvent {
		return event, nil, false
	}
	word := func(index int) uint32 { return binary.NativeEndian.Uint32(data[4*index:]) }
	nameSize, rest := word(3), data[unix.SizeofInotifyEvent:]
	if uint64(nameSize) > uint64(len(rest)) {
		return event, nil, false
	}
	return inotifyEvent{int32(word(0)), word(1), word(2), unix.ByteSliceToString(rest[:nameSize])}, rest[nameSize:], true
}

func (w *watcher) handle(e inotifyEvent) error {
	dir := w.dirs[e.watch]
	entry := dirEntry{dir, e.name}
	switch {
	case e.has(unix.IN_Q_OVERFLOW):
		return limitFailure("files changed faster than their events were read, and some events were lost")
	case dir == nil: // the directory is no longer watched
		return nil
	case e.name == "":
		return w.handleSelf(dir, e)
	case isTemporary(e.name):
		if e.has(unix.IN_MOVED_FROM) {
			dir.commit = e
		}
		return nil
	case e.has(unix.IN_CREATE | unix.IN_MOVED_TO):
		return w.handleArrival(entry, e)
	case e.has(unix.IN_DELETE | unix.IN_MOVED_FROM):
		delete(w.scanned, entry)
		w.forget(dir.children[e.name])
		if e.has(unix.IN_DELETE) {
			return w.report(entry, wire.Removed)
		}
		return w.report(entry, wire.Renamed)
	case e.has(unix.IN_ISDIR):
		if err := w.report(entry, wire.Changed); err != nil || dir.children[e.name] != nil {
			return err
		}
		return w.addTree(entry) // the change may have let the user in
	case w.isUnnamed(entry):
		return nil
	}
	var err error
	if e.has(unix.IN_MODIFY) {
		err = w.report(entry, wire.Written)
	}
	if err == nil && e.has(unix.IN_ATTRIB) {
		err = w.report(entry, wire.Changed)
	}
	return err
}

// handleSelf handles an event about a watched directory itself. Below the top, the directory's parent reports the change.
func (w *watcher) handleSelf(dir *watchedDir, e inotifyEvent) error {
	switch {
	case dir.parent != nil:
		if e.has(unix.IN_IGNORED) {
			w.forget(dir)
		}
		return nil
	case e.has(unix.IN_ATTRIB | unix.IN_MODIFY):
		return w.report(dirEntry{dir, "."}, wire.Changed)
	}
	return unix.ENOENT // the top was removed, renamed or unmounted
}

// handleArrival handles a name that was created, or that something was renamed to.
// A rename from a temporary file is the end of a write, and is reported as a write.
func (w *watcher) handleArrival(entry dirEntry, e inotifyEvent) error {
	commit := entry.dir.commit
	written := e.has(unix.IN_MOVED_TO) && commit.name != "" && e.cookie == commit.cookie
	replaced := written && strings.HasPrefix(commit.name, replacingPrefix)
	if !replaced && !w.scanned[entry] {
		if err := w.report(entry, wire.Created); err != nil {
			return err
		}
	}
	delete(w.scanned, entry)
	switch {
	case written:
		return w.report(entry, wire.Written)
	case e.has(unix.IN_ISDIR):
		return w.addTree(entry)
	}
	return nil
}

// isUnnamed reports whether an entry stands for a file that was opened with O_TMPFILE.
// Linux reports changes to the attributes of such a file under the name #INODE.
func (w *watcher) isUnnamed(entry dirEntry) bool {
	inode, ok := strings.CutPrefix(entry.name, "#")
	if !ok {
		return false
	}
	_, err := strconv.ParseUint(inode, 10, 64)
	return err == nil && errors.Is(unix.Lstat(w.pathOf(entry), new(unix.Stat_t)), unix.ENOENT)
}

// report queues an event for the init.
func (w *watcher) report(entry dirEntry, op int64) error {
	name := entry.relativePath()
	if len(name) >= unix.PathMax {
		return errWatchedPathTooLong
	}
	return w.events.add(wire.FileEvent{Name: name, Op: op}.Field())
}
