//go:build linux

package manual

// An Exemption is a shell block that can't be run as it stands. The tests of host/internal/cli still parse its arguments.
type Exemption struct{ Page, Start, Reason string }

// Exemptions lists the shell blocks of today's manual that the tests don't run.
var Exemptions = []Exemption{
	{"README.md", "make demo", "it runs these tests"},
	{"docs/arm64.md", "make build", "it needs the checkout; TestSlowArm64CommandLine runs its like"},
	{"docs/containers.md", "waxvm update stack", "it needs the internet; TestSlowCompose has a registry on loopback"},
	{"docs/desktop.md", "waxvm create web", "it needs a Debian mirror; TestSlowSystemdStock brings nginx in as files"},
	{"docs/guides/environment.md", "sudo true", "it needs sudo; make builds its images that way in make test-newcomer"},
	{"docs/guides/fleet.md", "make dist", "it needs a registry; TestSlowInstall runs make dist, and reads the image with skopeo"},
	{"docs/guides/go-service.md", "make -C", "make has built the assets before any test"},
	{"docs/guides/python-typescript.md", "sudo true", "it needs sudo; make builds its images that way in make test-newcomer"},
	{"docs/guides/python-typescript.md", "python3 -m venv", "it needs the internet; the suite e2b has installed that version"},
	{"docs/guides/python-typescript.md", "npm install", "it needs the internet; the suite e2b has installed that version"},
	{"docs/guides/shared-host.md", "echo 'WAXVM_SERVE_FLAGS", "it needs root and systemd; a slow test runs the units in a guest"},
	{"docs/harness.md", "make demo-agent", "it needs the real API and a key"},
	{"docs/images.md", "waxvm image build py", "it needs the internet; the tests of registries have one on loopback"},
	{"docs/install.md", "make install", "it needs root and a clone; TestSlowInstall runs its like"},
	{"docs/install.md", "sudo apt-get", "it needs root; TestSlowInstall installs the package in a guest"},
	{"docs/install.md", "mkdir -p ~/.local && tar -xf", "it needs make dist; TestSlowInstall runs its like"},
	{"docs/install.md", "sudo true", "it needs sudo; make builds its images that way in make test-newcomer"},
	{"docs/install.md", "go get", "it needs a published module; TestSlowInstall runs its like"},
	{"docs/mcp.md", "claude mcp add", "it needs the agents; TestMCP has the official client"},
	{"docs/operating.md", "echo 'WAXVM_SERVE_FLAGS", "it needs root and systemd; a slow test runs the units in a guest"},
	{"docs/performance.md", "make bench", "it takes a quiet machine, and rewrites the page"},
	{"docs/performance.md", "git worktree add", "it needs the checkout"},
	{"docs/sharing.md", "grpcurl", "it needs grpcurl; TestSharedHost makes such calls with generated stubs"},
	{"docs/testing.md", "make test-e2b", "it runs these tests"},
	{"docs/testing.md", "WAXVM_FIRECRACKER=", "it runs these tests"},
}
