//go:build linux

package seal

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// addUnit enables a service with these lines in its [Service] section. It does not start the service.
func addUnit(t *testing.T, s *host.Session, name string, lines ...string) {
	t.Helper()
	const dir = "/etc/systemd/system/"
	text := "[Service]\n" + strings.Join(lines, "\n") + "\n"
	rig.Must(t, s.WriteFile(rig.Context(t), dir+name+".service", []byte(text), 0o644))
	rig.Must(t, s.Symlink(rig.Context(t), "../"+name+".service", dir+"multi-user.target.wants/"+name+".service"))
}

// startLoggingUnit starts a unit that logs each of its starts and stops in /starts-and-stops, and is slow to stop.
func startLoggingUnit(t *testing.T, s *host.Session) {
	t.Helper()
	addUnit(t, s, "logging", "Type=oneshot", "RemainAfterExit=yes", `ExecStart=sh -c "echo start >>/starts-and-stops"`, `ExecStop=sh -c "sleep 1; echo stop >>/starts-and-stops"`)
	rig.WantOutput(t, s, "systemctl start logging", "")
}

// TestSystemd uses an image that has no configuration for waxvm. The slow tests use the stock images.
func TestSystemd(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init"})
	rig.WantOutput(t, s, "echo early >/tmp/early; systemctl is-system-running --wait; hostname", "running\n"+s.Name()+"\n")
	id := rig.Output(t, rig.Script(t, s, "cat /etc/machine-id"))
	t.Run("probes", func(t *testing.T) { checkSealProbes(t, s) })

	startLoggingUnit(t, s)
	rig.Pause(t, s)
	rig.WantOutput(t, s, "systemctl is-system-running; cat /starts-and-stops", "running\nstart\n")
	rig.Sleep(t, s)
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	rig.WantOutput(t, s, "cat /starts-and-stops /tmp/early /etc/machine-id", "start\nstop\nstart\nearly\n"+id)
}

func TestInitMustBeInTheImage(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Init: "/sbin/init"})
	rig.WantWords(t, s.Wake(rig.Context(t)), `the image has no program "/sbin/init"`, "stock:systemd")
	for _, path := range []string{"init", "/a\x00", "/" + strings.Repeat("a", 255)} {
		err := s.Update(rig.Context(t), func(spec *host.Spec) { spec.Init = path })
		rig.WantKind(t, err, fs.ErrInvalid, fmt.Sprintf("%.80q can't be an init", path))
	}
}
