package cli

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/host/internal/daemon"
)

func serveCommand(v *voice) *cobra.Command {
	var (
		orphan, boot, drain duration
		maxMemory, minFree  sizeOrNone
		maxBoots            count
		metrics             string
		onDemand            bool
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Keep the sessions, and serve them on a Unix socket",
		Long: `Serve opens the state directory, $WAXVM_DIR, and serves it on waxvm.sock there, which only
its owner can use. It logs to stderr. SIGTERM or SIGINT ends it, and leaves the VMs
running for the next one to adopt. If systemd is shutting the machine down, it first
puts them to sleep.

You rarely need it: commands on sessions start one, which ends once nothing is awake.`,
		Example: `  waxvm serve
  WAXVM_DIR=/var/lib/waxvm waxvm serve --max-memory 96G --min-free-disk 20G --metrics 127.0.0.1:9464`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config := host.Config{
				Egress: egress.New(egress.Config{}), OrphanTimeout: time.Duration(orphan), BootTimeout: time.Duration(boot),
				MaxMemory: int64(maxMemory.size), MaxBoots: int(maxBoots), MinFreeDisk: int64(minFree.size),
			}
			if onDemand {
				return daemon.ServeOnDemand(cmd.Context(), config)
			}
			options := slog.HandlerOptions{Level: slog.LevelDebug}
			if v.quiet {
				options.Level = slog.LevelError
			}
			config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &options))
			return daemon.Serve(cmd.Context(), config, daemon.Options{Metrics: metrics, Drain: time.Duration(drain)})
		},
	}
	cmd.Flags().Var(&maxMemory, "max-memory", "let the awake sessions have `SIZE` of memory in all, or none (default the machine's, or its cgroup's)")
	cmd.Flags().Var(&maxBoots, "max-boots", "start at most `N` VMs at once (default the number of CPUs, and at least 4)")
	cmd.Flags().Var(&minFree, "min-free-disk", "create, wake and copy only while `SIZE` of the disk stays free, or none (default 512M)")
	cmd.Flags().StringVar(&metrics, "metrics", "", "serve Prometheus metrics at http://`ADDRESS:PORT`/metrics")
	cmd.Flags().Var(&drain, "drain", "when told to end, give the work under way `DURATION` to finish (default 0s)")
	cmd.Flags().Var(&orphan, "orphan-timeout", "have a VM put itself to sleep after `DURATION` with no daemon (default 1h)")
	cmd.Flags().Var(&boot, "boot-timeout", "kill a guest that does not answer within `DURATION` (default 1m)")
	cmd.Flags().BoolVar(&onDemand, daemon.OnDemandFlag, false, "")
	hide(cmd, daemon.OnDemandFlag)
	return cmd
}
