package cli

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/cli/terminal"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/sshserver"
)

func sshProxyCommand(log *stderrlog.Logger) *cobra.Command {
	var dir, jail, url, ca, project string
	cmd := &cobra.Command{
		Use:     "ssh-proxy NAME.waxvm",
		Short:   "Serve SSH on stdin and stdout, as ssh's ProxyCommand",
		Example: `  ssh -o ProxyCommand='waxvm ssh-proxy %h' root@dev.waxvm`,
		Hidden:  true,
		Args:    arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if terminal.Is(os.Stdin) {
				return errors.New("ssh-proxy is for ssh to run; use 'waxvm ssh' or 'waxvm ssh-config'")
			}
			// The connection ends with stdin. A shared connection must outlive the job and the terminal that started it.
			// Ignoring the signals would make a daemon that this process starts ignore them too.
			signal.Reset(syscall.SIGINT, syscall.SIGHUP)
			signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGHUP)

			conn := stdioConn(cmd.Context())
			served := false
			err := errors.Join(setEnvironment(map[string]string{"WAXVM_HOST": url, "WAXVM_CA": ca, "WAXVM_PROJECT": project}), overrideEnvironment(dir, jail))
			if err == nil {
				err = withSession(cmd, log, strings.TrimSuffix(args[0], sshDomain), func(ctx context.Context, s *host.Session) error {
					served = true
					return sshserver.Serve(ctx, s, conn, sshserver.Options{
						Wake: func(ctx context.Context) error { return wake(ctx, log, s) },
						Warn: log.Print,
					})
				})
			}
			if !served {
				return sshserver.Refuse(conn, "waxvm: "+printable.Line(err.Error()))
			}
			return err
		},
	}
	addDirAndJail(cmd, &dir, &jail)
	cmd.Flags().StringVar(&url, "host", "", "find the session on the host at `URL` (default $WAXVM_HOST)")
	cmd.Flags().StringVar(&ca, "ca", "", "trust that host by the certificates in `FILE` (default $WAXVM_CA)")
	cmd.Flags().StringVar(&project, "project", "", "find the session in `PROJECT` (default $WAXVM_PROJECT)")
	return cmd
}

// stdioConn returns a connection to the process that holds stdin and stdout. It ends with either of them, or with ctx.
func stdioConn(ctx context.Context) net.Conn {
	conn, stdio := net.Pipe()
	go func() {
		defer stdio.Close()
		_, _ = io.Copy(stdio, interrupt.NewReader(ctx, os.Stdin))
	}()
	go func() {
		defer stdio.Close()
		_, _ = io.Copy(os.Stdout, stdio)
	}()
	return conn
}
