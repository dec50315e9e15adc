package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/splice"
)

func forwardCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "forward NAME [LOCAL:]PORT",
		Short: "Forward a local TCP port to a port in a session",
		Long: `Forward lets you reach a server in a session. It listens on this machine, prints
the address, and passes each TCP connection to PORT on the guest's localhost,
until Ctrl-C. A connection wakes the session, and its traffic keeps it awake.

LOCAL is the port to listen on, by default the same as PORT; 0 picks a free
port. The address is 127.0.0.1 unless LOCAL is ADDRESS:PORT. Anyone who can
connect there reaches the guest's server.`,
		Example: `  waxvm forward dev 8000
  waxvm forward dev 0:8000
  waxvm forward dev '[::1]:8080:80'`,
		Args:              arguments("NAME", "PORT"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			local, remote, err := parsePorts(args[1])
			if err != nil {
				return usageError(cmd, err)
			}
			listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", local)
			if err != nil {
				return fmt.Errorf("%w; give another LOCAL, or 0 for any free port", err)
			}
			defer listener.Close()
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), listener.Addr()); err != nil {
					return err
				}
				forward(ctx, log, listener.(*net.TCPListener), s, remote)
				return nil
			})
		},
	}
}

// parsePorts parses [[ADDRESS:]PORT:]PORT into an address to listen on and an address to dial in the guest.
func parsePorts(text string) (local, remote string, _ error) {
	colon := strings.LastIndexByte(text, ':')
	local, port := text, text[colon+1:]
	if colon >= 0 {
		local = text[:colon]
	}
	if !strings.Contains(local, ":") {
		local = ":" + local
	}
	address, localPort, err := net.SplitHostPort(local)
	_, localErr := strconv.ParseUint(localPort, 10, 16)
	if n, portErr := strconv.ParseUint(port, 10, 16); cmp.Or(err, localErr, portErr) != nil || n == 0 {
		return "", "", fmt.Errorf("%.80q is not PORT, PORT:PORT or ADDRESS:PORT:PORT, with ports up to 65535", text)
	}
	return net.JoinHostPort(cmp.Or(address, "127.0.0.1"), localPort), net.JoinHostPort("localhost", port), nil
}

// forward passes connections to an address in the session until ctx ends.
func forward(ctx context.Context, log *stderrlog.Logger, listener *net.TCPListener, s *host.Session, address string) {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var connections sync.WaitGroup
	defer connections.Wait()
	logError := func(err error) {
		if ctx.Err() == nil {
			log.Print(err.Error())
		}
	}
	for ctx.Err() == nil {
		client, err := listener.AcceptTCP()
		if err != nil {
			logError(err)
			// The usual cause is a lack of file descriptors. Nothing signals its end, so back off and retry.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		connections.Go(func() {
			server, err := s.DialContext(ctx, "tcp", address)
			if err != nil {
				logError(err)
				splice.Reset(client)
				return
			}
			// If waxvm is interrupted, reset both connections, so that neither peer takes a cut stream for a whole one.
			defer context.AfterFunc(ctx, func() {
				splice.Reset(server)
				splice.Reset(client)
			})()
			splice.Join(client, server, new(atomic.Int64), new(atomic.Int64))
		})
	}
}
