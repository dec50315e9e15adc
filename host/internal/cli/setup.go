package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func setupCommand(log *stderrlog.Logger) *cobra.Command {
	var sum string
	cmd := &cobra.Command{
		Use:   "setup [TARBALL]",
		Short: "Get the kernel and images that guests need",
		Long: `Setup gets the assets that every guest needs: the guest kernel, the boot and
base images, and the program waxvm-vsock. It puts them in your cache, where
waxvm and Go programs that embed it find them. You don't need setup if you
installed waxvm with 'make install', a package or a tarball.

TARBALL is the path or URL of a release's tarball, as 'make dist' makes it.
Without one, setup builds the assets from waxvm's source, which takes some
minutes the first time.

The old assets stay until the new ones are complete, and running VMs aren't
disturbed.`,
		Example: `  waxvm setup
  waxvm setup waxvm-v1.0.0-linux-amd64.tar.gz
  waxvm setup https://example.com/waxvm-v1.0.0-linux-amd64.tar.gz --sha256 "$sum"`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0 && !cmd.Flags().Changed("sha256"):
				return nil
			case len(args) > 0 && args[0] == "", cmd.Flags().Changed("sha256") && sum == "":
				return usageError(cmd, errors.New("the tarball or its checksum is empty"))
			}
			return arguments("TARBALL")(cmd, args)
		},
		ValidArgsFunction: positional(completeFiles),
		RunE: func(cmd *cobra.Command, args []string) error {
			tarball := ""
			if len(args) > 0 {
				tarball = args[0]
			}
			return setUp(cmd.Context(), log, tarball, sum)
		},
	}
	cmd.Flags().StringVar(&sum, "sha256", "", "refuse a tarball whose SHA-256 checksum isn't `HEX`")
	return cmd
}
