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
	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
	"github.com/waxvm/waxvm/host/internal/cli/egressflags"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/report"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

func infoCommand(log *stderrlog.Logger) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:        "info NAME",
		SuggestFor: []string{"inspect", "show", "describe"},
		Short:      "Show a session's state, settings and usage",
		Long: `Info shows a session's state, settings and usage, and any service or harness
that is failing. It doesn't wake the session.`,
		Example: `  waxvm info dev
  waxvm info dev --json | jq .vm.pid`,
		Args:              arguments("NAME"),
		ValidArgsFunction: positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSession(cmd, log, args[0], func(ctx context.Context, s *host.Session) error {
				info, err := s.Info(ctx)
				if err != nil {
					return err
				}
				if asJSON {
					return report.Print(cmd.OutOrStdout(), sessionReport(info))
				}
				return printInfo(cmd.OutOrStdout(), info)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func sessionReport(info host.Info) report.Session {
	info.Err = withoutSession(info.Err) // the report already names the session
	return report.NewSession(info)
}

func printInfo(w io.Writer, info host.Info) error {
	spec := info.Spec
	t := newTable(w)
	t.row("name", info.Name)
	t.row("id", info.ID)
	t.row("state", string(info.State))
	if info.Node != "" {
		t.row("node", info.Node)
	}
	if info.Crash != "" {
		t.row("crashed", withoutConsole(info.Crash))
	}
	printFailures(t, info.Failures)
	t.row("created", formatTime(info.Created))
	t.row("image", fmt.Sprintf("%s (%s)", spec.Image, info.ImageDigest))
	if info.Outdated {
		t.row("outdated", fmt.Sprintf("%s is now another image; move with: waxvm update %s --image %[1]s --keep PATH", spec.Image, info.Name))
	}
	if spec.From != "" {
		t.row("from", spec.From)
	}
	for _, tool := range spec.Tools {
		t.row("tools", fmt.Sprintf("%s:%s (%s)", tool.Image, tool.Path, tool.Digest))
	}
	if spec.Init != "" {
		t.row("init", spec.Init)
	}
	if spec.Containers != nil && *spec.Containers {
		t.row("containers", "on")
	}
	if spec.Checkpoints > 0 {
		t.row("checkpoints", strconv.Itoa(spec.Checkpoints))
	}
	t.row("cpus", strconv.Itoa(spec.CPUs))
	t.row("memory", bytesize.Exact(spec.Memory))
	t.row("disk", bytesize.Exact(spec.Disk))
	printDefaults(t, "", spec.Env, spec.User, spec.Dir)
	t.row("idle", new(flagtype.Duration(spec.IdleTimeout)).String())
	t.row("on-idle", new(flagtype.OnIdle(spec.OnIdle)).String())
	if spec.CallTimeout > 0 {
		t.row("call-timeout", spec.CallTimeout.String())
	}
	if spec.MaxAwake > 0 {
		t.row("max-awake", spec.MaxAwake.String())
	}
	if !spec.Deadline.IsZero() {
		t.row(map[bool]string{false: "deadline", true: "removed-at"}[spec.RemoveAtDeadline], formatTime(spec.Deadline))
	}
	if len(spec.Labels) > 0 {
		t.row("labels", flagtype.Labels(spec.Labels).String())
	}
	for _, rule := range spec.Allow {
		t.row("allow", rule)
	}
	for _, s := range spec.Secrets {
		t.row("secret", egressflags.FormatSecret(s))
	}
	for _, from := range slices.Sorted(maps.Keys(spec.ConnectTo)) {
		t.row("connect-to", from+"="+spec.ConnectTo[from])
	}
	if n := strings.Count(string(spec.UpstreamCA), "-BEGIN CERTIFICATE-"); n > 0 {
		t.row("upstream-ca", fmt.Sprintf("%d in PEM, which --json shows", n))
	}
	if len(spec.Harness) > 0 {
		t.row("harness", shellJoin(spec.Harness))
		printDefaults(t, "harness-", spec.HarnessEnv, spec.HarnessUser, spec.HarnessDir)
	}
	used := info.Usage
	t.row("used", fmt.Sprintf("%v awake, %v of CPU, %s of disk; sent %s, received %s",
		used.Awake.Round(time.Second), used.CPU.Round(time.Second), bytesize.Rounded(used.Disk), bytesize.Rounded(used.Sent), bytesize.Rounded(used.Received)))
	if vm := info.VM; vm != nil {
		process := ""
		if vm.PID != 0 { // only the operator learns it
			process = fmt.Sprintf(" process %d,", vm.PID)
		}
		t.row("vm", fmt.Sprintf("%s with %s,%s booted %s", vm.VMM, vm.Accel, process, formatTime(vm.Booted)))
		t.row("why", vm.VMMReason)
		t.row("jailed", fmt.Sprintf("%t, because %s", vm.Jailed, vm.JailReason))
		if vm.ColdReason != "" {
			t.row("cold", "its saved memory was not restored: "+vm.ColdReason)
		}
	}
	return t.Flush()
}

func printDefaults(t table, prefix string, env []string, user, dir string) {
	if user != "" {
		t.row(prefix+"user", user)
	}
	if dir != "" {
		t.row(prefix+"dir", dir)
	}
	for _, entry := range env {
		t.row(prefix+"env", entry)
	}
}

// printFailures prints a row for each failure, and then the last few lines of its output.
func printFailures(t table, failures []host.Failure) {
	const maxLines = 8
	for _, f := range failures {
		name, times := "the harness", "once"
		if f.Service != "" {
			name = "the service " + f.Service
		}
		if f.Count != 1 {
			times = fmt.Sprint(f.Count, " times in a row")
		}
		t.row("failing", fmt.Sprintf("%s has failed %s, last at %s: %s", name, times, formatTime(f.Time), f.Reason))
		lines := slices.Collect(strings.Lines(f.LastWords))
		for _, line := range lines[max(0, len(lines)-maxLines):] {
			t.row("", "| "+strings.TrimSuffix(line, "\n"))
		}
	}
}
