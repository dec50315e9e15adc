package cli

import (
	"bytes"
	"context"
	"image/png"
	"io"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/desktop"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func screenshotCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "screenshot NAME FILE",
		Short: "Write a session's screen to a PNG file",
		Long: `Screenshot writes a session's screen to FILE as a PNG. A FILE of - is stdout.
The session needs an image with a display, such as stock:desktop, and screenshot
waits for that display to start.

To watch the screen, forward port 5900 and open it in a VNC viewer. The command
desktop-password in the guest prints the password.`,
		Example: `  waxvm create box --image stock:desktop
  waxvm screenshot box box.png`,
		Args:              arguments("NAME", "FILE"),
		ValidArgsFunction: positional(completeSessions, completeFiles),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkNotTerminal(cmd, args[1]); err != nil {
				return err
			}
			return withAwakeSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				var file bytes.Buffer
				if err := log.WithStatus("waiting for the screen of "+args[0], func() error {
					screen, err := desktop.New(s).Screenshot(ctx)
					if err != nil {
						return err
					}
					return png.Encode(&file, screen)
				}); err != nil {
					return err
				}
				return writeOutput(cmd, args[1], func(w io.Writer) error {
					_, err := file.WriteTo(w)
					return err
				})
			})
		},
	}
}
