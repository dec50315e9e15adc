package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/assets"
)

func versionLine() string {
	return fmt.Sprintf("waxvm %s (%s, %s/%s)", assets.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print waxvm's version",
		Example: "  waxvm version",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), versionLine())
			return err
		},
	}
}
