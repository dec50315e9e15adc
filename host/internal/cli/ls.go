package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func lsCommand(log *stderrlog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "ls",
		SuggestFor: []string{"list", "sessions", "status"},
		Short:      "List the sessions",
		Long: `Ls lists the sessions in order of name, and wakes none. A session is awake if it
has a running VM, paused if its memory is saved, and otherwise asleep. A damaged
session is shown with its problem.`,
		Example: `  waxvm ls
  waxvm ls --label team=search --json | jq -r '.[] | select(.state == "awake") | .name'
  waxvm ls --outdated`,
		Args: noArguments,
	}
	filters := cmd.Flags().StringArray("label", nil, "list only the sessions with the label `KEY[=VALUE]` (repeatable; all must match)")
	outdated := cmd.Flags().Bool("outdated", false, "list only the sessions whose image has been rebuilt or replaced since they got it")
	return sessionListing.bind(cmd, func([]string) (all []host.Info, err error) {
		err = withHost(cmd, log, func(ctx context.Context, h *host.Host) error {
			if *outdated {
				all, err = h.ListOutdated(ctx)
			} else {
				all, err = h.ListByLabel(ctx, exactLabels(*filters))
			}
			return err
		})
		return slices.DeleteFunc(all, func(info host.Info) bool { return !hasLabels(info, *filters) }), err
	})
}

// exactLabels returns the filters that the host can apply: those that give a value.
func exactLabels(filters []string) map[string]string {
	labels := map[string]string{}
	for _, filter := range filters {
		if key, value, exact := strings.Cut(filter, "="); exact {
			labels[key] = value
		}
	}
	return labels
}

func hasLabels(info host.Info, filters []string) bool {
	for _, filter := range filters {
		key, want, exact := strings.Cut(filter, "=")
		if value, ok := info.Spec.Labels[key]; !ok || exact && value != want {
			return false
		}
	}
	return true
}

var sessionListing = listing[host.Info, report.Session]{
	optional: "NODE",
	headers:  []string{"NAME", "STATE", "NODE", "IMAGE", "CPUS", "MEMORY", "DISK", "LABELS"},
	row: func(info host.Info) []string {
		if info.Err != nil {
			return []string{info.Name, string(info.State), info.Node, "-", "-", "-", "-", withoutSession(info.Err).Error()}
		}
		spec := info.Spec
		return []string{info.Name, string(info.State), info.Node, spec.Image, strconv.Itoa(spec.CPUs), bytesize.Exact(spec.Memory), bytesize.Exact(spec.Disk), flagtype.Labels(spec.Labels).String()}
	},
	report: sessionReport,
}
