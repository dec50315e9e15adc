//go:build linux

package seal

import (
	"errors"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// containerDisasters use what only a session with containers has.
var containerDisasters = []disaster{
	{name: "frozen outside its call", endsWithCall: true, marker: "moved", script: `
		mkdir -p /sys/fs/cgroup/mine; cd /sys/fs/cgroup/mine
		echo 0 >cgroup.freeze; echo 0 >cgroup.procs; echo moved; echo 1 >cgroup.freeze`},
	{name: "no cgroup left", exhausts: "cgroups", script: `
		cd /sys/fs/cgroup; mkdir {1..2048} 2>/dev/null || [[ -d 2000 ]]`,
		during: checkOutOfCgroups},
	{name: "disk full of layers", script: `
		cd /var/lib/docker; fallocate -l 1G most || :
		(cat /dev/zero >rest) 2>&1 | grep -q 'No space'`,
		repair: "rm /var/lib/docker/most /var/lib/docker/rest"},
}

// checkOutOfCgroups starts calls until they have used the few cgroups that the init keeps in reserve.
func checkOutOfCgroups(t *testing.T, s *host.Session) {
	for range 8 {
		cmd := s.Command(rig.Context(t), "sleep", "1000")
		if err := cmd.Start(); errors.Is(err, host.ErrExhausted) {
			rig.WantWords(t, err, "out of cgroups")
			return
		} else if err != nil {
			t.Fatal(err)
		}
		defer rig.KillCall(t, cmd)
	}
	t.Error("every call has started")
}

func TestSealWithContainers(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Containers: new(true), Disk: 256 << 20})
	t.Run("probes", func(t *testing.T) { checkSealProbes(t, s) })
	for _, d := range containerDisasters {
		t.Run(d.name, func(t *testing.T) { checkDisaster(t, s, d) })
	}

	// The directories outlast a boot without containers, in which the tenant has neither them nor netfilter.
	const look = `ls /var/lib/docker; python3 -Sc 'import _socket; _socket.socket(16, 3, 12)' 2>/dev/null && echo netfilter || :`
	rig.WantOutput(t, s, "touch /var/lib/docker/layer; "+look, "layer\nnetfilter\n")
	for _, c := range []struct {
		containers bool
		want       string
	}{{false, ""}, {true, "layer\nnetfilter\n"}} {
		rig.Update(t, s, func(spec *host.Spec) { spec.Containers = &c.containers })
		rig.Sleep(t, s)
		rig.WantOutput(t, s, look, c.want)
	}
}
