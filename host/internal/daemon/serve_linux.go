package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/socket"
)

// Serve opens a host and serves it in its directory until ctx ends. Its VMs keep running,
// unless systemd is shutting the machine down.
func Serve(ctx context.Context, config host.Config, options Options) error {
	f, err := locate(config.Dir)
	if err != nil {
		return err
	}
	passed, err := passedListener()
	if err != nil {
		return err
	}
	if passed == nil { // or else a lease would wait for this very process, and the directory's own lock must do
		lock, err := f.claimAlone(ctx)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	metrics := newMetrics()
	config.OnEvent = metrics.count
	return f.serve(config, passed, func(h *host.Host, listener net.Listener) error {
		if options.Metrics != "" {
			url, stop, err := metrics.serve(h, options.Metrics)
			if err != nil {
				return err
			}
			defer func() { _ = stop() }()
			config.Logger.Info("serving metrics", "url", url)
		}
		serving, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		defer context.AfterFunc(ctx, func() {
			defer stop()
			drain(serving, h, options.Drain, config.Logger)
		})()
		err := h.Serve(serving, listener)
		if machineIsStopping() {
			config.Logger.Info("the machine is shutting down, so its sessions go to sleep")
			err = errors.Join(err, sleepAll(h))
		}
		return err
	})
}

// claimAlone returns the lock that makes the holder the directory's daemon, unless it has one.
func (f directory) claimAlone(ctx context.Context) (*os.File, error) {
	ctx, cancel := f.withPatience(ctx)
	defer cancel()
	rival, lock, err := f.findOrClaim(ctx)
	if rival != nil {
		defer rival.Close()
		return nil, fmt.Errorf("%s is served already, by process %d; end that first, which leaves its VMs running", f, peer(rival))
	}
	return lock, err
}

func drain(ctx context.Context, h *host.Host, limit time.Duration, logger *slog.Logger) {
	if limit == 0 {
		return
	}
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	logger.Info("draining")
	if h.Drain(ctx) != nil {
		logger.Warn("some work is still under way; calls will carry on with the next daemon")
	}
}

// sleepAll puts the sessions that have a VM to sleep, side by side.
func sleepAll(h *host.Host) error {
	ctx := context.Background() // each sleep has its own limit
	all, err := h.List(ctx)
	failures := make([]error, len(all))
	var sleeping sync.WaitGroup
	for i, info := range all {
		if info.VM != nil {
			sleeping.Go(func() {
				var s *host.Session
				if s, failures[i] = h.Session(ctx, info.Name); s != nil {
					failures[i] = s.Sleep(ctx)
				}
			})
		}
	}
	sleeping.Wait()
	return errors.Join(err, errors.Join(failures...))
}

// ServeOnDemand is Serve for a process that [Connect] has started. It logs to a file, and also ends
// once no session is awake and no client is connected.
func ServeOnDemand(ctx context.Context, config host.Config) error {
	withholdDescriptors() // the lock came as one, and must not outlast this process in a VMM
	f, err := locate(config.Dir)
	if err != nil {
		return err
	}
	log, err := openLog(f.log())
	if err != nil {
		return err
	}
	defer log.file.Close()
	config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return f.serve(config, nil, func(h *host.Host, listener net.Listener) error {
		// This tells Connect that all is well, and puts any panic in the log.
		if err := unix.Dup3(int(log.file.Fd()), unix.Stderr, 0); err != nil {
			return err
		}
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		d := &door{Listener: listener}
		go func() {
			defer stop()
			d.shutWhenUnneeded(ctx, h)
		}()
		return h.Serve(ctx, d)
	})
}

// serve gives run the host, and a socket of its own unless it has a listener.
func (f directory) serve(config host.Config, listener net.Listener, run func(*host.Host, net.Listener) error) (err error) {
	h, err := host.Open(config)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, h.Close()) }()
	if listener == nil {
		_ = os.Remove(f.socket()) // left by a daemon that was killed
		if listener, err = socket.Listen(f.socket()); err != nil {
			return err
		}
		defer os.Remove(f.socket())
	}
	defer listener.Close()
	config.Logger.Info("serving", "socket", f.socket(), "pid", os.Getpid())
	defer config.Logger.Info("stopping")
	return run(h, listener)
}

// peer returns the process that listens at the other end of a Unix socket, or 0.
func peer(conn net.Conn) (pid int32) {
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = credentials.Pid
			}
		})
	}
	return pid
}
