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
		Short: "Divide a shared host into projects, each with limits",
		Long: `A project is one team's or service's part of a shared host. It owns sessions,
snapshots and images that no other project can see, and it has limits. Clients
reach a project with a key, from 'waxvm key create'.

Commands on the host itself act in the project that $WAXVM_PROJECT names, or
else in the project named default.`,
		Example: `  waxvm project create search --max-memory 32G --allow pypi.org
  waxvm key create --project search`,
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
	flags.Var(&f.sessions, "max-sessions", "let the project have `N` sessions (default 100)")
	flags.Var(&f.memory, "max-memory", "let its awake sessions have `SIZE` of memory in all (default half of the host's)")
	flags.Var(&f.disk, "max-disk", "let it have `SIZE` of disk, where each session counts with the full size of its disk and its memory (default 2T)")
	flags.StringArrayVar(&f.allow, "allow", nil, "let its keys give sessions network access within `RULE`, written as for 'waxvm create' (repeatable)")
	flags.BoolVar(&f.publicPreviews, "public-previews", false, "let its keys make previews that need no token")
	flags.StringArrayVar(&f.registries, "registry", nil,
		"let the host pull from the registry `HOST[,credentials]` when a key builds an E2B template; with credentials, it uses the host's Docker login (repeatable)")
	flags.Var(&f.streams, "max-streams", "let its keys have `N` requests open at once (default 1024)")
	flags.Var(&f.rate, "max-rate", "let its keys start `N` requests a second (default 2000)")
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
		Long: `Create makes a project with the limits that the flags give. The value none lifts
any of the --max limits.`,
		Example: `  waxvm project create search
  waxvm project create ci --max-sessions 20 --max-disk 500G --allow '*.github.com'`,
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
		Long: `Update changes the limits that its flags name. The value none lifts any of the
--max limits. A lower limit ends nothing, and only refuses what is new.

--allow and --registry add to the project's lists, and the value none clears a
list. Connections that --allow no longer covers are closed at once.`,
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
	hideDefaults(cmd)
	return cmd
}

func projectLsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the projects, with their limits and their usage",
		Long: `Ls shows how much of its limits each project uses. AWAKE and CPU are the totals
of all the sessions that the project has had. A client with a key sees only its
own project.`,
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
		Use:   "rm PROJECT...",
		Short: "Delete a project, with its keys and images",
		Long: `Rm deletes a project, with its keys and images. It refuses while the project has
any session or snapshot.`,
		Example:           "  waxvm project rm ci",
		Args:              arguments("PROJECT..."),
		ValidArgsFunction: completeProjects,
	}, func(ctx context.Context, h *host.Host, name string) error { return h.RemoveProject(ctx, name) })
}
