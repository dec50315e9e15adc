//go:build linux && compat && slow

package compat

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The release's help stands in for its manual here, because the manual lists every command and flag that the help does.
func TestCompatQuickFlags(t *testing.T) {
	wantKept(t, commandsAndFlags(t, inRelease(t, "bin/waxvm")), commandsAndFlags(t, filepath.Join(rig.BinDir, "waxvm")))
}

// commandsAndFlags returns each command of a waxvm, and each flag with whether it takes a value.
func commandsAndFlags(t *testing.T, program string) map[string]string {
	var (
		commandLine = regexp.MustCompile(`(?m)^  ([a-z][\w-]*)  +[A-Z]`)
		flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S)?`)
		found       = map[string]string{}
	)
	for queue := []string{"waxvm"}; len(queue) > 0; queue = queue[1:] {
		command := queue[0]
		help, err := exec.CommandContext(t.Context(), program, append(strings.Fields(command)[1:], "--help")...).Output()
		rig.Must(t, err)
		found[command] = "a command"
		_, usage, _ := strings.Cut(string(help), "Usage:")
		for _, match := range commandLine.FindAllStringSubmatch(usage, -1) {
			queue = append(queue, command+" "+match[1])
		}
		for _, match := range flagLine.FindAllStringSubmatch(usage, -1) {
			kind := "a flag with a value"
			if match[3] == "" {
				kind = "a switch"
			}
			found[command+" "+match[2]] = kind
			if match[1] != "" {
				found[command+" "+match[1]] = "short for " + match[2]
			}
		}
	}
	return found
}

func TestCompatQuickVariables(t *testing.T) {
	variable, shown, read := regexp.MustCompile(`WAXVM_\w+`), map[string]string{}, map[string]string{}
	for _, page := range manual.ReadAll(t, inRelease(t, ".")) {
		for _, name := range variable.FindAllString(page.Prose, -1) {
			shown[name] = "a variable"
		}
	}
	for name := range manual.Variables(t) {
		read[name] = "a variable"
	}
	wantKept(t, shown, read)
}

// releaseExemptions lists the shell blocks of the release's manual that can't be run.
var releaseExemptions = []manual.Exemption{
	{Page: "README.md", Start: "make demo", Reason: "it needs the checkout"},
	{Page: "docs/arm64.md", Start: "make build", Reason: "it needs the checkout"},
	{Page: "docs/desktop.md", Start: "waxvm create", Reason: "it needs a Debian mirror, and a stock image that takes long to build"},
	{Page: "docs/harness.md", Start: "make demo-agent", Reason: "it needs the real API and a key"},
	{Page: "docs/images.md", Start: "waxvm image build py", Reason: "it needs the internet"},
	{Page: "docs/install.md", Start: "", Reason: "it installs waxvm"},
	{Page: "docs/mcp.md", Start: "claude mcp add", Reason: "it needs the agents"},
	{Page: "docs/operating.md", Start: "echo 'WAXVM_SERVE_FLAGS", Reason: "it needs root and systemd"},
	{Page: "docs/performance.md", Start: "make bench", Reason: "it needs the checkout"},
	{Page: "docs/testing.md", Start: "WAXVM_FIRECRACKER=", Reason: "it needs the checkout"},
}

// The commands of the release's manual run with today's waxvm, and print what that manual says.
func TestCompatManual(t *testing.T) {
	t.Parallel()
	for _, page := range manual.ReadAll(t, inRelease(t, ".")) {
		page.Exemptions = releaseExemptions
		if page.HasCommands(t) {
			t.Run(filepath.Base(page.Path), func(t *testing.T) { manual.RunPage(t, page) })
		}
	}
}
