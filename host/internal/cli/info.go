package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
)

func lsCommand(v *voice) *cobra.Command {
	cmd := &cobra.Command{
		Use:        "ls",
		SuggestFor: []string{"list", "sessions", "status"},
		Short:      "List the sessions",
		Long:       "Ls lists the sessions in order of name, and wakes none. A damaged one is shown with its problem.",
		Example: `  waxvm ls
  waxvm ls --label team=search --json | jq -r '.[] | select(.state == "awake") | .name'`,
		Args: noArguments,
	}
	filters := cmd.Flags().StringArray("label", nil, "list only those with the label `KEY[=VALUE]` (repeatable; all must match)")
	return sessionListing.give(cmd, func([]string) (all []host.Info, err error) {
		err = withHost(cmd, v, func(ctx context.Context, h *host.Host) error {
			all, err = h.List(ctx)
			return err
		})
		return slices.DeleteFunc(all, func(info host.Info) bool { return !hasLabels(info, *filters) }), err
	})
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

var sessionListing = listing[host.Info, sessionReport]{
	heads: []string{"NAME", "STATE", "IMAGE", "CPUS", "MEMORY", "DISK", "LABELS"},
	row: func(info host.Info) []string {
		if info.Err != nil {
			return []string{info.Name, string(info.State), "-", "-", "-", "-", withoutSession(info.Err).Error()}
		}
		spec := info.Spec
		return []string{info.Name, string(info.State), spec.Image, strconv.Itoa(spec.CPUs), sizeText(spec.Memory), sizeText(spec.Disk), labels(spec.Labels).String()}
	},
	report: sessionReportOf,
}

func infoCommand(v *voice) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:        "info NAME",
		SuggestFor: []string{"inspect", "show", "describe"},
		Short:      "Describe a session, without waking it",
		Example: `  waxvm info dev
  waxvm info dev --json | jq .vm.pid`,
		Args:              arguments("NAME"),
		ValidArgsFunction: inOrder(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, v, args[0], func(ctx context.Context, s *host.Session) error {
				info, err := s.Info(ctx)
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(cmd.OutOrStdout(), sessionReportOf(info))
				}
				return printInfo(cmd.OutOrStdout(), info)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func printInfo(w io.Writer, info host.Info) error {
	t, spec := newTable(w), info.Spec
	t.row("name", info.Name)
	t.row("state", string(info.State))
	if info.Crash != "" {
		t.row("crashed", withoutConsole(info.Crash))
	}
	t.row("created", timeText(info.Created))
	t.row("image", fmt.Sprintf("%s (%s)", spec.Image, info.ImageDigest))
	if spec.From != "" {
		t.row("from", spec.From)
	}
	for _, tool := range spec.Tools {
		t.row("tools", fmt.Sprintf("%s:%s (%s)", tool.Image, tool.Path, tool.Digest))
	}
	if spec.Init != "" {
		t.row("init", spec.Init)
	}
	t.row("cpus", strconv.Itoa(spec.CPUs))
	t.row("memory", sizeText(spec.Memory))
	t.row("disk", sizeText(spec.Disk))
	t.row("idle", new(duration(spec.IdleTimeout)).String())
	t.row("on-idle", new(onIdle(spec.OnIdle)).String())
	if spec.CallTimeout > 0 {
		t.row("call-timeout", spec.CallTimeout.String())
	}
	if spec.MaxAwake > 0 {
		t.row("max-awake", spec.MaxAwake.String())
	}
	if len(spec.Labels) > 0 {
		t.row("labels", labels(spec.Labels).String())
	}
	for _, rule := range spec.Allow {
		t.row("allow", rule)
	}
	for _, s := range spec.Secrets {
		t.row("secret", secretText(s))
	}
	for _, from := range slices.Sorted(maps.Keys(spec.ConnectTo)) {
		t.row("connect-to", from+"="+spec.ConnectTo[from])
	}
	if n := strings.Count(string(spec.UpstreamCA), "-BEGIN CERTIFICATE-"); n > 0 {
		t.row("upstream-ca", fmt.Sprintf("%d in PEM, which --json shows", n))
	}
	if len(spec.Harness) > 0 {
		t.row("harness", shellWords(spec.Harness))
	}
	used := info.Usage
	t.row("used", fmt.Sprintf("%v awake, %v of CPU, %s of disk; sent %s, received %s",
		used.Awake.Round(time.Second), used.CPU.Round(time.Second), roomText(used.Disk), roomText(used.Sent), roomText(used.Received)))
	if vm := info.VM; vm != nil {
		t.row("vm", fmt.Sprintf("%s with %s, process %d, booted %s", vm.VMM, vm.Accel, vm.PID, timeText(vm.Booted)))
		t.row("why", vm.VMMReason)
		t.row("jailed", fmt.Sprintf("%t, because %s", vm.Jailed, vm.JailReason))
		if vm.ColdReason != "" {
			t.row("cold", "its saved memory was not restored: "+vm.ColdReason)
		}
	}
	return t.Flush()
}
