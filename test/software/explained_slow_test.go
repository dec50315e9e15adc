//go:build linux && amd64 && slow

package software

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// explained maps a row of the table in docs/software.md to the cases that end differently because of it.
// Each case is a pattern for path.Match.
var explained = map[string]string{
	"The kernel":               "io-uring key klog netlink-proc userfaultfd",
	"Optional kernel features": "fanotify numa swap",
	"Rare sockets":             "sctp test.test_socket.*SCTP* test.test_socket.LinuxKernelCryptoAPI.*",
	"Devices":                  "ioport",
	"Root's privileges":        "test.test_shutil.TestCopy.test_copy*xattr* test.test_time.TimeTestCase.test_monotonic_settime",
	"Resource limits":          "test.test_subprocess.*.test_no_leaking test.test_subprocess.*.test_preexec_fork_failure",
	"Ordinary users":           "ping-sock",
}

func TestSlowManualExplainsEachDifference(t *testing.T) {
	manual := rig.ReadText(t, filepath.Join(rig.Root, "docs/software.md"))
	for row := range explained {
		if !strings.Contains(manual, "\n| "+row+" |") {
			t.Errorf("docs/software.md has no row %q", row)
		}
	}
}
