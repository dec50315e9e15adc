package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/daemon"
	"github.com/waxvm/waxvm/host/internal/listen"
	"github.com/waxvm/waxvm/rootfs"
)

func serveCommand(log *stderrlog.Logger) *cobra.Command {
	var (
		orphan, boot, drain flagtype.Duration
		maxMemory, minFree  flagtype.SizeOrNone
		maxBoots            flagtype.Count
		warm                int
		metrics             string
		onDemand            bool
		network             listen.Options
		inFleet             bool
		fleet               daemon.Fleet
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon that manages sessions, and serve the network",
		Long: `Serve runs the daemon that manages the sessions, until you stop it. You need it
to set the limits below, or to serve other machines or previews. Otherwise you
don't: any command on a session starts a daemon, which exits once it is idle.

The daemon listens on waxvm.sock in the state directory, $WAXVM_DIR, and only
your user can connect there. It logs to stderr. SIGTERM or SIGINT stops it, and
leaves the VMs running for the next daemon. If systemd is shutting the machine
down, the daemon first puts every session to sleep.

With --listen, it also serves previews, and clients that have a key from
'waxvm key create'. Those can be E2B's SDKs, and it prints the variables that
they need. Unless you give it a certificate, it makes a CA of its own, and
clients need a copy of tls/ca.pem from the state directory.

With --fleet, it is one of many nodes on Kubernetes. The sessions are then on a
volume that all the nodes share. The nodes find each other through Leases in the
cluster that kubectl would reach. A node that is stopped pauses its sessions,
and the other nodes resume them.`,
		Example: `  waxvm serve
  waxvm serve --max-memory 96G --min-free-disk 20G --metrics 127.0.0.1:9464
  waxvm serve --listen https://0.0.0.0:7443 --domain waxvm.example.com
  waxvm serve --fleet --volume /mnt/waxvm --peer-listen 10.0.0.5:7444`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if network.URL == "" && network != (listen.Options{}) {
				return usageError(cmd, errors.New("--domain, --tls-cert and --tls-key need --listen URL beside them"))
			}
			if inFleet && (fleet.Volume == "" || fleet.Listen == "") {
				return usageError(cmd, errors.New("--fleet needs --volume DIR and --peer-listen ADDRESS:PORT beside it"))
			} else if !inFleet && fleet != (daemon.Fleet{}) {
				return usageError(cmd, errors.New("--volume, --node, --peer-listen and --peer-address need --fleet beside them"))
			}
			config := host.Config{
				BuildStock:    buildStock,
				Egress:        egress.New(egress.Config{}),
				OrphanTimeout: time.Duration(orphan),
				BootTimeout:   time.Duration(boot),
				MaxMemory:     int64(maxMemory.Size),
				MaxBoots:      int(maxBoots),
				Warm:          warm,
				MinFreeDisk:   int64(minFree.Size),
			}
			if onDemand {
				return daemon.ServeOnDemand(cmd.Context(), config)
			}
			options := slog.HandlerOptions{Level: slog.LevelDebug}
			if log.Quiet {
				options.Level = slog.LevelError
			}
			config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &options))
			return daemon.Serve(cmd.Context(), config, daemon.Options{
				Metrics: metrics, Drain: time.Duration(drain), Network: network, Stdout: cmd.OutOrStdout(), Fleet: fleet,
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&network.URL, "listen", "", "also serve clients, previews and E2B's API at `URL`: https://ADDRESS:PORT, or http:// on loopback")
	cmd.Flags().StringVar(&network.Domain, "domain", "", "serve previews on the names under `NAME[:PORT]` (default "+listen.DefaultDomain+")")
	cmd.Flags().StringVar(&network.CertFile, "tls-cert", "", "serve the PEM certificate chain in `FILE`, and follow its renewals")
	cmd.Flags().StringVar(&network.KeyFile, "tls-key", "", "read that certificate's key from `FILE`")
	cmd.Flags().BoolVar(&inFleet, "fleet", false, "be one node of a fleet")
	cmd.Flags().StringVar(&fleet.Volume, "volume", "", "keep the fleet's sessions in `DIR`, which every node shares")
	cmd.Flags().StringVar(&fleet.Node, "node", "", "call this node `NAME` (default the machine's name)")
	cmd.Flags().StringVar(&fleet.Listen, "peer-listen", "", "serve the other nodes at `ADDRESS:PORT`")
	cmd.Flags().StringVar(&fleet.Address, "peer-address", "", "tell the other nodes to connect to `ADDRESS:PORT` (default that of --peer-listen)")
	cmd.Flags().Var(&maxMemory, "max-memory", "let the awake sessions have `SIZE` of memory in all, or none for no limit (default the machine's, or its cgroup's)")
	cmd.Flags().Var(&maxBoots, "max-boots", "start at most `N` VMs at once (default the number of CPUs, and at least 4)")
	cmd.Flags().IntVar(&warm, "warm", 0, "keep `N` spare VMs running, so that sessions start faster (default 0)")
	cmd.Flags().Var(&minFree, "min-free-disk", "refuse to create, wake or copy a session unless `SIZE` of the host's disk stays free, or none (default 512M)")
	cmd.Flags().StringVar(&metrics, "metrics", "", "serve Prometheus metrics at `ADDRESS:PORT`, on /metrics, with /healthz and /readyz")
	cmd.Flags().Var(&drain, "drain", "when stopped, wait up to `DURATION` for work in progress to finish, or for a node to pause its sessions (default no wait; in a fleet, no limit)")
	cmd.Flags().Var(&orphan, "orphan-timeout", "have a VM put itself to sleep after `DURATION` with no daemon (default 1h)")
	cmd.Flags().Var(&boot, "boot-timeout", "kill a guest that does not answer within `DURATION` (default 1m)")
	cmd.Flags().BoolVar(&onDemand, daemon.OnDemandFlag, false, "")
	groupFlags(cmd.Flags(), "Network flags", "listen", "domain", "tls-cert", "tls-key")
	groupFlags(cmd.Flags(), "Fleet flags", "fleet", "volume", "node", "peer-listen", "peer-address")
	groupFlags(cmd.Flags(), "Capacity flags", "max-memory", "max-boots", "warm", "min-free-disk")
	hide(cmd, daemon.OnDemandFlag)
	return cmd
}

func buildStock(ctx context.Context, recipe, dst string) error {
	_, err := rootfs.Build(ctx, dst, recipe, rootfs.Options{Platform: "linux/" + assets.GuestArch("")})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nthe daemon ran that, with its own variables; to use others, run 'waxvm image build NAME %s' as its user, "+
			"with no WAXVM_PROJECT or WAXVM_HOST, and the daemon will then find the packages in the cache", err, recipe)
	}
	return err
}
