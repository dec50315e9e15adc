//go:build linux

package egress

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A javaWatcher adds the gateway's CA to the trust store of each JVM that starts, wherever its JDK is and whenever
// that was installed. No variable can do that, since a JVM prints a banner for each variable that it reads.
//
// A JVM creates /tmp/hsperfdata_USER/PID before it loads any class, which is long before it can read its trust
// store. The watcher learns of those files from inotify, and a helper does the rest. Its zero value is ready to use.
type javaWatcher struct {
	start     sync.Once
	authority atomic.Pointer[string]

	inotify int // zero before the start

	mu    sync.Mutex       // guards the rest
	tmp   int32            // the watch on /tmp
	users map[string]int32 // the watch on each directory in /tmp that has one
}

const (
	perfDataPrefix = "hsperfdata_"
	maxJVMs        = 256 // in one request to a helper
	maxUsers       = 256 // each has a watch, which takes the operator's memory
)

// watch sets the CA to add. The first call starts the watcher, which runs for the rest of the boot.
func (w *javaWatcher) watch(namespaces *tenantns.Namespaces, authority string) {
	w.authority.Store(&authority)
	w.start.Do(func() {
		var err error
		if w.inotify, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
			slog.Warn("can't watch for Java", "error", err)
			return
		}
		w.renew()
		go w.serve(namespaces)
	})
}

// renew watches /tmp in the tenant's root as that is mounted now, if the watcher has started. The kernel ends the watches
// on an earlier root.
func (w *javaWatcher) renew() {
	if w.inotify <= 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var names []string
	w.users = map[string]int32{}
	w.tmp, names = w.watchDir("tmp")
	for _, name := range names {
		w.created(w.tmp, name)
	}
}

// watchDir watches one of the tenant's directories for new files, and returns the watch and the first names in the
// directory. It follows no links, and the init's view of the tenant's root has none of the tenant's mounts.
func (w *javaWatcher) watchDir(dir string) (watch int32, names []string) {
	const maxNames = 4096
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, wire.StagedRoot+"/"+dir, how)
	if err != nil {
		return -1, nil
	}
	file := os.NewFile(uintptr(fd), dir)
	defer file.Close()
	added, _ := unix.InotifyAddWatch(w.inotify, fmt.Sprint("/proc/self/fd/", fd), unix.IN_CREATE) // -1 if it fails
	names, _ = file.Readdirnames(maxNames)
	return int32(added), names
}

// created handles a new file in a watched directory, and returns the process IDs of the JVMs that have started.
func (w *javaWatcher) created(watch int32, name string) (pids []string) {
	switch {
	case watch != w.tmp && name != "":
		return []string{name}
	case strings.HasPrefix(name, perfDataPrefix) && (w.users[name] != 0 || len(w.users) < maxUsers):
		old := w.users[name]
		w.users[name], pids = w.watchDir("tmp/" + name)
		if old > 0 && old != w.users[name] { // the directory that had this name may have been moved away
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(old))
		}
	}
	return pids
}

func (w *javaWatcher) serve(namespaces *tenantns.Namespaces) {
	file, buffer, warned := os.NewFile(uintptr(w.inotify), "inotify"), make([]byte, 4096), ""
	for {
		n, err := file.Read(buffer)
		if err != nil {
			return
		}
		var pids []string
		w.mu.Lock()
		for events := buffer[:n]; len(events) > 0; {
			watch, end := int32(binary.NativeEndian.Uint32(events)), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:])
			pids = append(pids, w.created(watch, unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end]))...)
			events = events[end:]
		}
		w.mu.Unlock()
		if len(pids) == 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		if err := namespaces.TrustJava(ctx, *w.authority.Load(), pids[:min(len(pids), maxJVMs)]); err != nil && err.Error() != warned {
			warned = err.Error()
			slog.Warn("can't add the gateway's CA to Java's trust store", "error", err)
		}
		cancel()
	}
}
