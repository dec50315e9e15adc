package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func projectCommand(log *stderrlog.Logger) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:   "project",
		Short: "Create, limit, list and remove the projects that share the host",
		Long: `A project owns sessions, snapshots and images, which no other project can see. A key acts in its
own project. The operator acts in the project that $WAXVM_PROJECT names, or else in default.`,
		Example: "  waxvm project create search --max-memory 32G --allow pypi.org && waxvm key create --project search",
	}, projectCreateCommand(log), projectUpdateCommand(log), projectLsCommand(log), projectRmCommand(log))
}

// limitFlags set a project's limits. A flag that was not given is zero.
type limitFlags struct {
	sessions, streams, rate flagtype.CountOrNone
	memory, disk            flagtype.SizeOrNone
	allow, registries       []string
	publicPreviews          bool

	set *pflag.FlagSet
}

func (f *limitFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	flags.SortFlags = false
	flags.Var(&f.sessions, "max-sessions", "let the project have `N` sessions, or none for no limit (default 100)")
	flags.Var(&f.memory, "max-memory", "let its awake sessions have `SIZE` of memory in all, or none for no limit (default half of the host's)")
	flags.Var(&f.disk, "max-disk", "let it have `SIZE` of disk, where a session counts with its whole disk and memory; or none for no limit (default 2T)")
	flags.StringArrayVar(&f.allow, "allow", nil, "let its keys allow egress within `RULE` (repeatable), or none (default none)")
	flags.BoolVar(&f.publicPreviews, "public-previews", false, "let its keys make previews that need no token")
	flags.StringArrayVar(&f.registries, "registry", nil,
		"pull images for its keys from `HOST[,credentials]` (repeatable), or none; with credentials, as the host's own Docker user (default none)")
	flags.Var(&f.streams, "max-streams", "let its keys have `N` requests open at once, or none for no limit (default 1024)")
	flags.Var(&f.rate, "max-rate", "let its keys start `N` requests a second, or none for no limit (default 2000)")
}

func (f *limitFlags) apply(limits *host.Limits) {
	limits.Sessions = cmp.Or(int(f.sessions.Count), limits.Sessions)
	limits.Memory = cmp.Or(int64(f.memory.Size), limits.Memory)
	limits.Disk = cmp.Or(int64(f.disk.Size), limits.Disk)
	limits.Streams = cmp.Or(int(f.streams.Count), limits.Streams)
	limits.Rate = cmp.Or(int(f.rate.Count), limits.Rate)
	for _, rule := range f.allow {
		if rule == flagtype.None {
			limits.Allow = nil
		} else if !slices.Contains(limits.Allow, rule) {
			limits.Allow = append(limits.Allow, rule)
		}
	}
	for _, text := range f.registries {
		name, hasCredentials := strings.CutSuffix(text, ",credentials")
		limits.Registries = slices.DeleteFunc(limits.Registries, func(r host.Registry) bool { return r.Host == name || text == flagtype.None })
		if text != flagtype.None {
			limits.Registries = append(limits.Registries, host.Registry{Host: name, Credentials: hasCredentials})
		}
	}
	if f.set.Changed("public-previews") {
		limits.PublicPreviews = f.publicPreviews
	}
}

func projectCreateCommand(log *stderrlog.Logger) *cobra.Command {
	var flags limitFlags
	cmd := &cobra.Command{
		Use:   "create PROJECT",
		Short: "Create a project",
		Example: `  waxvm project create search
  waxvm project create ci --max-sessions 20 --max-memory 64G --max-disk 500G --allow '*.github.com'`,
		Args: arguments("PROJECT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var limits host.Limits
			flags.apply(&limits)
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error { return h.CreateProject(ctx, args[0], limits) })
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func projectUpdateCommand(log *stderrlog.Logger) *cobra.Command {
	var flags limitFlags
	cmd := &cobra.Command{
		Use:   "update PROJECT",
		Short: "Change a project's limits",
		Long: `Update changes what its flags name, and nothing else. A lower quota ends nothing, and only refuses
what is new. --allow adds to the ceiling; to replace the ceiling, give --allow none first.
Connections that the new ceiling doesn't allow are closed at once. --registry adds in the same way.`,
		Example: `  waxvm project update ci --max-memory 96G
  waxvm project update ci --allow none --allow pypi.org --public-previews=false`,
		Args:              arguments("PROJECT"),
		ValidArgsFunction: positional(completeProjects),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !anyFlagGiven(cmd) {
				return usageError(cmd, errors.New("nothing to change"))
			}
			return withHost(cmd, log, func(ctx context.Context, h *host.Host) error { return h.UpdateProject(ctx, args[0], flags.apply) })
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func projectLsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the projects, with their limits and their usage",
		Long:    "Ls shows what each project uses of its limits, and the totals of all the sessions that it has had. A key sees only its own project.",
		Example: "  waxvm project ls --json | jq -r '.[] | [.name, .usage.cpu_seconds] | @tsv'",
		Args:    noArguments,
	}
	return projectListing.bind(cmd, func([]string) ([]host.Project, error) { return fromHost(cmd, log, (*host.Host).Projects) })
}

var projectListing = listing[host.Project, report.Project]{
	headers: []string{"NAME", "SESSIONS", "MEMORY", "DISK", "AWAKE", "CPU", "EGRESS"},
	row: func(p host.Project) []string {
		count := func(n int64) string { return strconv.FormatInt(n, 10) }
		egress := cmp.Or(strings.Join(p.Limits.Allow, ","), flagtype.None)
		if p.Err != nil {
			egress = p.Err.Error()
		}
		return []string{
			p.Name, usedOf(int64(p.Sessions), int64(p.Limits.Sessions), count),
			usedOf(p.Memory, p.Limits.Memory, bytesize.Rounded), usedOf(p.Disk, p.Limits.Disk, bytesize.Rounded),
			p.Usage.Awake.Round(time.Second).String(), p.Usage.CPU.Round(time.Second).String(), egress,
		}
	},
	report: report.NewProject,
}

func usedOf(used, limit int64, format func(int64) string) string {
	if limit < 0 {
		return format(used)
	}
	return fmt.Sprintf("%s of %s", format(used), format(limit))
}

func projectRmCommand(log *stderrlog.Logger) *cobra.Command {
	return forEachName(log, "removing", &cobra.Command{
		Use:               "rm PROJECT...",
		Short:             "Delete a project that has no sessions or snapshots, with its keys and images",
		Example:           "  waxvm project rm ci",
		Args:              arguments("PROJECT..."),
		ValidArgsFunction: completeProjects,
	}, func(ctx context.Context, h *host.Host, name string) error { return h.RemoveProject(ctx, name) })
}
