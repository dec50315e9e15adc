package daemon

import (
	"context"
	"log/slog"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
)

// ServeOnDemand is [Serve] for a process that [Connect] has started, and that has inherited the daemon's lock.
// It logs to a file. It also returns once no client is connected and no session is awake.
func ServeOnDemand(ctx context.Context, config host.Config) error {
	closeInheritedOnExec() // a VMM that inherited the lock would hold it after this process exits
	d, err := locate(config.Dir)
	if err != nil {
		return err
	}
	if err := d.checkNoNode(); err != nil {
		return err
	}
	log, err := openLog(d.logPath())
	if err != nil {
		return err
	}
	defer log.file.Close()
	config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	changed := newNotifier()
	config.OnEvent = func(host.SessionEvent) { changed.notify() }
	return d.serve(config, nil, func(h *host.Host, listener net.Listener) error {
		// A daemon whose directory has been deleted or moved can't be reached, and must exit even if sessions are awake.
		// Otherwise it could later write into a new directory of the same name.
		stopWatching, err := d.watchRemovals(changed)
		if err != nil {
			config.Logger.Warn("can't watch the state directory, so its removal may go unnoticed", "error", err)
		} else {
			defer stopWatching()
		}
		ownSocket, err := os.Stat(d.socketPath())
		if err != nil {
			return err
		}
		busy := func() bool {
			if current, err := os.Stat(d.socketPath()); err != nil || !os.SameFile(current, ownSocket) {
				return false
			}
			load, _ := h.Load(ctx) // fails only if the daemon is already stopping
			return load.Awake > 0
		}

		// Replacing stderr closes the pipe to Connect, which signals a successful start. It also sends any panic to the log.
		if err := unix.Dup3(int(log.file.Fd()), unix.Stderr, 0); err != nil {
			return err
		}
		serving, stop := context.WithCancel(ctx)
		defer stop()
		idle := &idleListener{Listener: listener, changed: changed}
		go func() {
			defer stop()
			idle.stopWhenIdle(serving, busy)
		}()
		return h.Serve(serving, idle)
	})
}

// watchRemovals notifies changed whenever the directory is moved or a file in it is deleted, until stop is called.
func (d directory) watchRemovals(changed notifier) (stop func(), _ error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, string(d), unix.IN_DELETE|unix.IN_MOVE_SELF); err != nil {
		events.Close()
		return nil, os.NewSyscallError("inotify_add_watch", err)
	}
	go func() {
		buffer := make([]byte, 4096)
		for {
			if _, err := events.Read(buffer); err != nil {
				return
			}
			changed.notify()
		}
	}()
	return func() { events.Close() }, nil
}
