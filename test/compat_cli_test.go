//go:build linux && compat && slow && !kvm

package test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The release's manual lists every command and flag that its help does.
func TestCompatQuickFlags(t *testing.T) {
	wantKept(t, commandsAndFlags(t, inRelease(t, "bin/waxvm")), commandsAndFlags(t, filepath.Join(binDir, "waxvm")))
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
		must(t, err)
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
			if found[command+" "+match[2]] = kind; match[1] != "" {
				found[command+" "+match[1]] = "short for " + match[2]
			}
		}
	}
	return found
}

func TestCompatQuickVariables(t *testing.T) {
	variable, shown, read := regexp.MustCompile(`WAXVM_\w+`), map[string]string{}, map[string]string{}
	for _, page := range readManualIn(t, inRelease(t, ".")) {
		for _, name := range variable.FindAllString(page.prose, -1) {
			shown[name] = "a variable"
		}
	}
	eachSource(t, func(path, text string) {
		if !strings.HasSuffix(path, "_test.go") {
			for _, name := range variable.FindAllString(text, -1) {
				read[name] = "a variable"
			}
		}
	})
	wantKept(t, shown, read)
}

// releaseNotRun is notRun for the release's manual.
var releaseNotRun = []excuse{
	{"README.md", "make demo", "it needs the checkout"},
	{"docs/arm64.md", "make build", "it needs the checkout"},
	{"docs/desktop.md", "waxvm create", "it needs a Debian mirror, and a stock image that takes long to build"},
	{"docs/harness.md", "make demo-agent", "it needs the real API and a key"},
	{"docs/images.md", "waxvm image build py", "it needs the internet"},
	{"docs/install.md", "", "it installs waxvm"},
	{"docs/mcp.md", "claude mcp add", "it needs the agents"},
	{"docs/operating.md", "echo 'WAXVM_SERVE_FLAGS", "it needs root and systemd"},
	{"docs/performance.md", "make bench", "it needs the checkout"},
	{"docs/testing.md", "WAXVM_FIRECRACKER=", "it needs the checkout"},
}

// The commands of the release's manual run with today's waxvm, and print what that manual says.
func TestCompatManual(t *testing.T) {
	t.Parallel()
	for _, page := range readManualIn(t, inRelease(t, ".")) {
		page.notRun = releaseNotRun
		followPage(t, page)
	}
}
