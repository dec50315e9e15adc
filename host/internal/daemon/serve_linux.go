package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b"
	"github.com/waxvm/waxvm/host/internal/everysession"
	"github.com/waxvm/waxvm/host/internal/listen"
	"github.com/waxvm/waxvm/host/internal/socket"
)

// Serve opens a host and serves it on its directory's socket until ctx ends. The VMs are left running,
// unless systemd is shutting the machine down, in which case their sessions are put to sleep.
func Serve(ctx context.Context, config host.Config, options Options) error {
	d, err := locate(config.Dir)
	if err != nil {
		return err
	}
	passed, err := passedListener()
	if err != nil {
		return err
	}
	// With a socket from systemd, looking for another daemon would wait for an answer from this very process.
	// In that case only the lock that host.Open takes keeps a second daemon out.
	if passed == nil {
		lock, err := d.lockOrRefuse(ctx)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	s := &service{dir: d, stateDir: string(d), config: config, options: options, passed: passed, monitor: newMonitor()}
	if options.Metrics != "" {
		url, stop, err := s.monitor.serve(options.Metrics)
		if err != nil {
			return err
		}
		defer func() { _ = stop() }()
		config.Logger.Info("serving metrics", "url", url)
	}
	if options.Fleet.Volume != "" {
		return s.serveInFleet(ctx)
	}
	if err := d.checkNoNode(); err != nil {
		return err
	}
	return s.serve(ctx, config, nil)
}

// A service is a daemon that has its directory's lock.
type service struct {
	dir      directory
	stateDir string // the same directory, or a fleet's volume
	config   host.Config
	options  Options
	passed   net.Listener // from systemd; may be nil
	monitor  *monitor
}

// serve opens a host, and serves it until ctx ends or the host closes. Outside a fleet, node is nil.
func (s *service) serve(ctx context.Context, config host.Config, node *member) (err error) {
	var network *listen.Listener
	if s.options.Network.URL != "" {
		if network, err = listen.Open(s.options.Network, filepath.Join(s.stateDir, "tls")); err != nil {
			return err
		}
		defer network.Close()
		config.PreviewURL = network.PreviewURL()
	}
	var front atomic.Pointer[e2b.Server]
	config.OnEvent = func(event host.SessionEvent) {
		s.monitor.count(event)
		if server := front.Load(); server != nil && event.Kind == host.SessionRemoved {
			server.Forget(event.SessionID)
		}
	}
	passed := s.passed
	s.passed = nil // serving closes it
	return s.dir.serve(config, passed, func(h *host.Host, listener net.Listener) error {
		servers := []func(context.Context) error{func(ctx context.Context) error { return h.Serve(ctx, listener) }}
		relayed := http.NotFoundHandler() // no node relays to one that doesn't serve E2B's API
		if network != nil {
			var fleet e2b.Fleet
			if node != nil {
				shared := node.NewFront("e2b")
				defer shared.Close()
				fleet = shared
			}
			server, err := e2b.New(h, network.PreviewURL(), s.stateDir, fleet)
			if err != nil {
				return err
			}
			defer server.Close()
			front.Store(server)
			relayed = http.HandlerFunc(server.ServePeer)
			fmt.Fprintln(s.options.Stdout, strings.Join(network.E2BVariables(), "\n"))
			servers = append(servers, func(ctx context.Context) error { return network.Serve(ctx, h, server, config.Logger) })
		}
		if node != nil {
			servers = append(servers, func(ctx context.Context) error { return node.peers.Serve(ctx, node.ServePeers, relayed, config.Logger) })
		}
		defer s.monitor.watch(h, node)()
		err := runUntilDrained(ctx, servers, func(ctx context.Context) { drain(ctx, h, s.options.Drain, config.Logger) })
		if node == nil && machineIsStopping() {
			config.Logger.Info("the machine is shutting down, so its sessions go to sleep")
			err = errors.Join(err, sleepAll(h))
		}
		return err
	})
}

// runUntilDrained runs servers until one of them returns. If ctx ends, it calls drain, and then stops them.
func runUntilDrained(ctx context.Context, servers []func(context.Context) error, drain func(context.Context)) error {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() {
		defer stop()
		drain(serving)
	})()
	var running errgroup.Group
	for _, serve := range servers {
		running.Go(func() error {
			defer stop()
			return serve(serving)
		})
	}
	return running.Wait()
}

// lockOrRefuse takes the daemon's lock. If another daemon serves the directory, it returns an error that names the process.
func (d directory) lockOrRefuse(ctx context.Context) (*os.File, error) {
	ctx, cancel := d.withStartTimeout(ctx)
	defer cancel()
	lease, lock, err := d.leaseOrLock(ctx)
	if lease != nil {
		defer lease.Close()
		return nil, fmt.Errorf("%s is served already, by process %d; end that first, which leaves its VMs running", d, peerPID(lease))
	}
	return lock, err
}

// drain waits for work in progress to end. A zero limit skips the wait, and a negative one means no limit.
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
		logger.Warn("the time to drain is up, and some work is still under way")
	}
}

// sleepAll puts all awake sessions to sleep, concurrently.
func sleepAll(h *host.Host) error {
	ctx := context.Background() // the host limits the time that each sleep takes
	var sleeping errgroup.Group
	err := everysession.Visit(ctx, h, func(in *host.Host, _ string, info host.Info) {
		if info.VM == nil {
			return
		}
		sleeping.Go(func() error {
			s, err := in.Session(ctx, info.Name)
			if err != nil {
				return err
			}
			return s.Sleep(ctx)
		})
	})
	return errors.Join(err, sleeping.Wait())
}

// serve opens the host and calls run with it. If listener is nil, run gets a new listener on the directory's socket.
func (d directory) serve(config host.Config, listener net.Listener, run func(*host.Host, net.Listener) error) (err error) {
	h, err := host.Open(config)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, h.Close()) }()
	if listener == nil {
		_ = os.Remove(d.socketPath()) // left by a daemon that was killed
		if listener, err = socket.Listen(d.socketPath()); err != nil {
			return err
		}
		own, _ := os.Stat(d.socketPath())
		defer func() {
			// If the directory has been replaced, the socket there is another daemon's.
			if current, _ := os.Stat(d.socketPath()); os.SameFile(current, own) {
				os.Remove(d.socketPath())
			}
		}()
	}
	defer listener.Close()
	config.Logger.Info("serving", "socket", d.socketPath(), "pid", os.Getpid())
	defer config.Logger.Info("stopping")
	return run(h, listener)
}

// peerPID returns the ID of the process at the other end of a Unix socket, or 0 if that is unknown.
func peerPID(conn net.Conn) (pid int32) {
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = credentials.Pid
			}
		})
	}
	return pid
}
