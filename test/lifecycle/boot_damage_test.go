//go:build linux

package lifecycle

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The tenant damages the files that a boot or a call reads. Root must still be able to run a call, and so repair them.
func TestBootOutlastsDamagedFiles(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Memory: rig.MinMemory, Disk: 256 << 20})
	for _, harm := range []string{
		"yes '0.0.0.0 ads.example' | head -c 1048000 >/etc/hosts; yes x | head -c 1040000 | tee -a /etc/group >>/etc/passwd",
		"yes '0.0.0.0 ads.example' | head -c 16000000 >/etc/hosts; yes x:x:1:1::: | head -c 9000000 >/etc/passwd; rm /etc/group; mkfifo /etc/group",
		`rm /etc/hosts /etc/passwd; umount -l /run; rm -r /run; touch /run; mkdir /fill; cd /fill
		seq 1000000 | xargs sh -c 'touch "$@" 2>/dev/null || exit 255' sh 2>/dev/null; test $(stat -fc %d /) = 0`,
	} {
		rig.WantOutput(t, s, harm, "")
		rig.Must(t, s.Sleep(rig.Context(t)))
		rig.WantOutput(t, s, "echo $USER", "root\n")
	}
}

func TestBootOfAGrownDiskThatHasMetAnError(t *testing.T) {
	t.Parallel()
	ctx, dir := rig.Context(t), rig.StateDir(t)
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "marked", host.Spec{Memory: rig.MinMemory, Disk: 256 << 20})
	const cleanWithErrors = "ssv state 3"
	rig.Must(t, exec.CommandContext(ctx, "/usr/sbin/debugfs", "-w", "-R", cleanWithErrors, rig.SessionPath(dir, "marked", "disk.img")).Run())
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) { spec.Disk *= 2 }))
	rig.WantOutput(t, s, "echo booted", "booted\n")
	if logs, err := s.Logs(ctx); !strings.Contains(string(logs.Console), "needs e2fsck") {
		t.Errorf("the console doesn't say why the disk is as small as it was (%v):\n%s", err, logs.Console)
	}
}
