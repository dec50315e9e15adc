package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/interrupt"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func importCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "import NAME FILE",
		Short: "Create a session from a file that export wrote",
		Long: `Import creates the session NAME from a file that 'waxvm export' wrote. A FILE of
- is stdin. If the file is damaged, import creates nothing.

The session gets the settings in the file, including its network access. So if
the file came from someone else, check them with 'waxvm info'.`,
		Example: `  waxvm import dev dev.waxvm
  zstd -dc dev.waxvm.zst | waxvm import dev -`,
		Args:              arguments("NAME", "FILE"),
		ValidArgsFunction: positional(cobra.NoFileCompletions, completeFiles),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			file := os.Stdin
			if args[1] != "-" {
				if file, err = os.Open(args[1]); err != nil {
					return err
				}
				defer file.Close()
			}
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error { return importFile(ctx, log, h, args[0], file) })
		},
	}
}

func importFile(ctx context.Context, log *stderrlog.Logger, h *host.Host, name string, file *os.File) error {
	var s *host.Session
	if err := log.WithProgress("importing "+name, func(progress *stderrlog.Progress) (err error) {
		input := progress.Reader(interrupt.NewReader(ctx, file))
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			input = progress.ReadSeeker(file, info.Size())
		}
		s, err = h.Import(ctx, name, input)
		return err
	}); err != nil {
		return err
	}
	info, err := s.Info(ctx)
	for _, secret := range info.Spec.Secrets {
		log.Warnf("the secret %s has no value here; give it one with 'waxvm update %s --secret'", secret.Name, name)
	}
	return err
}
