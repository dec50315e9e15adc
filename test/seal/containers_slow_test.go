//go:build linux && slow

package seal

import (
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSlowSealWithContainers(t *testing.T) {
	for name, init := range map[string]string{"without an init": "", "with systemd": "/sbin/init"} {
		t.Run(name, func(t *testing.T) {
			spec := host.Spec{Image: "tools", Init: init, Containers: new(true)}
			s := rig.NewSession(t, rig.SharedHost(t), spec)
			rig.Must(t, s.WaitForBoot(rig.Context(t)))
			checkSeal(t, s)
			rig.Sleep(t, s)
			t.Run("disasters", func(t *testing.T) { checkDisasters(t, spec) })
		})
	}
}

// The container has every privilege that Docker can give, and sees the tenant's processes, cgroups and files.
func TestSlowSealFromAPrivilegedContainer(t *testing.T) {
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: rig.DockerImage(t), IdleTimeout: -1})
	rig.Output(t, rig.Script(t, s, "cd / && tar -c --no-recursion bin lib* tmp | docker import - bare"))
	container := strings.Fields("docker run --rm --privileged --pid host --cgroupns host -v /:/host -v /usr:/usr:ro bare")
	checkSealProbes(t, s, container...)

	// A container that kills all that it can takes Docker with it, and leaves the operator in control.
	vm := rig.VM(t, s)
	rig.Try(t, s.Command(rig.Context(t), container[0], append(container[1:], "sh", "-c", "kill -9 -1")...))
	rig.WantOutput(t, s, "echo well", "well\n")
	rig.WantSameVM(t, s, vm)
	rig.Sleep(t, s)
}
