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
	"github.com/waxvm/waxvm/host/internal/splice"
)

func forwardCommand(v *voice) *cobra.Command {
	return &cobra.Command{
		Use:   "forward NAME [LOCAL:]PORT",
		Short: "Pass connections on a local port to a port in a session",
		Long: `Forward listens on this machine, prints where, and passes each TCP connection to PORT on
the guest's localhost, until Ctrl-C. A connection wakes the session, and its traffic
keeps it awake.

LOCAL is a port, by default PORT; 0 picks a free one. It is on 127.0.0.1 unless it is
written ADDRESS:PORT. Whoever can reach it can reach the server in the guest.`,
		Example: `  waxvm forward dev 8000
  waxvm forward dev 0:8000
  waxvm forward dev '[::1]:8080:80'`,
		Args:              arguments("NAME", "PORT"),
		ValidArgsFunction: inOrder(completeSessions),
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
			return withGuest(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), listener.Addr()); err != nil {
					return err
				}
				forward(ctx, v, listener.(*net.TCPListener), s, remote)
				return nil
			})
		},
	}
}

// parsePorts reads [[ADDRESS:]PORT:]PORT as an address to listen on and one to dial.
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
func forward(ctx context.Context, v *voice, listener *net.TCPListener, s *host.Session, address string) {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var connections sync.WaitGroup
	defer connections.Wait()
	complain := func(err error) {
		if err != nil && ctx.Err() == nil {
			v.say(err.Error())
		}
	}
	for ctx.Err() == nil {
		near, err := listener.AcceptTCP()
		if complain(err); err != nil { // out of descriptors, say, which passes
			time.Sleep(100 * time.Millisecond)
			continue
		}
		connections.Go(func() {
			far, err := s.DialContext(ctx, "tcp", address)
			if complain(err); err != nil {
				splice.Reset(near)
				return
			}
			// A command that is interrupted must not leave either side with an orderly end.
			defer context.AfterFunc(ctx, func() {
				splice.Reset(far)
				splice.Reset(near)
			})()
			splice.Join(near, far, new(atomic.Int64), new(atomic.Int64))
		})
	}
}
