package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/hosturl"
	"github.com/waxvm/waxvm/host/internal/previewurl"
)

func previewCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		public, revoke, asJSON bool
		lifetime               flagtype.Duration
	)
	cmd := &cobra.Command{
		Use:        "preview NAME PORT",
		SuggestFor: []string{"expose", "share", "url"},
		Short:      "Print a web address for a server in a session",
		Long: `Preview prints a link to an HTTP server in a session, which a browser can open.
Opening the link wakes the session. The link holds a token, so whoever has the
link can visit until the token expires.

Previews need a daemon that listens on the network. For this machine alone, run
'waxvm serve --listen http://127.0.0.1:7080'.`,
		Example: `  waxvm exec dev --service web --port 5173 -- npm run dev
  waxvm preview dev 5173
  curl "$(waxvm preview dev 5173 --expires 5m)"
  waxvm preview dev 5173 --revoke`,
		Args:              arguments("NAME", "PORT"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			var port flagtype.Port
			switch err := port.Set(args[1]); {
			case err != nil:
				return usageError(cmd, fmt.Errorf("%.40q is no PORT; %w", args[1], err))
			case revoke && (public || asJSON || cmd.Flags().Changed("expires")):
				return usageError(cmd, errors.New("--revoke takes no other flag"))
			case lifetime <= 0 && cmd.Flags().Changed("expires"):
				return usageError(cmd, errors.New("a token must expire; give --expires up to 30d, or use --public"))
			}
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				if revoke {
					return s.RevokePreview(ctx, uint16(port))
				}
				preview, err := s.Preview(ctx, uint16(port), host.PreviewOptions{Public: public, Lifetime: time.Duration(lifetime)})
				if err != nil {
					return err
				}
				warnIfOnlyLocal(log, preview.URL)
				if asJSON {
					return report.Print(cmd.OutOrStdout(), report.Preview(preview))
				}
				_, err = fmt.Fprintln(cmd.OutOrStdout(), preview.URL)
				return err
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().Var(&lifetime, "expires", "let the link work for `DURATION`, up to 30d (default 1d)")
	cmd.Flags().BoolVar(&public, "public", false, "let in anyone who knows the address, until --revoke")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "end all access to the port's preview")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// warnIfOnlyLocal warns the client of another machine that the link would lead its browser to its own.
func warnIfOnlyLocal(log *stderrlog.Logger, link string) {
	remote, err := hosturl.Parse(os.Getenv("WAXVM_HOST"))
	if u, _ := url.Parse(link); u != nil && previewurl.IsLocal(u.Hostname()) && err == nil && !remote.IsLoopback() {
		log.Warnf("this link works only on the host itself, until its operator runs 'waxvm serve' with --domain")
	}
}
