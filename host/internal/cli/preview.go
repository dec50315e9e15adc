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
		Long: `Preview prints a link to an HTTP server in the session, on a host name of its own. Opening the link
wakes the session. The link holds a token, so whoever has it can visit until the token expires.
The daemon must run with --listen.`,
		Example: `  waxvm exec dev --service web --port 5173 -- npm run dev && waxvm preview dev 5173
  curl "$(waxvm preview dev 8000 --expires 5m)"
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
				return usageError(cmd, errors.New("a token must expire; give --expires up to 720h, or use --public"))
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
	cmd.Flags().Var(&lifetime, "expires", "let the token work for `DURATION`, up to 720h (default 24h)")
	cmd.Flags().BoolVar(&public, "public", false, "need no token, until --revoke")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "end all access to the port's preview")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

// warnIfOnlyLocal warns the client of another machine that the link would lead its browser to its own.
func warnIfOnlyLocal(log *stderrlog.Logger, link string) {
	remote, err := hosturl.Parse(os.Getenv("WAXVM_HOST"))
	if u, _ := url.Parse(link); u != nil && previewurl.IsLocal(u.Hostname()) && err == nil && !remote.IsLoopback() {
		log.Warnf("this link works only on the host itself, until its operator runs 'waxvm serve' with --domain")
	}
}
