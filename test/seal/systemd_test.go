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

// addUnit enables a service with these lines in its [Service] section, and leaves it to the next boot or to the caller.
func addUnit(t *testing.T, s *host.Session, name string, lines ...string) {
	t.Helper()
	const dir = "/etc/systemd/system/"
	text := "[Service]\n" + strings.Join(lines, "\n") + "\n"
	rig.Must(t, s.WriteFile(rig.Context(t), dir+name+".service", []byte(text), 0o644))
	rig.Must(t, s.Symlink(rig.Context(t), "../"+name+".service", dir+"multi-user.target.wants/"+name+".service"))
}

// startLoggingUnit starts a unit that notes each of its starts and stops in /diary, and is slow to stop.
func startLoggingUnit(t *testing.T, s *host.Session) {
	t.Helper()
	addUnit(t, s, "diary", "Type=oneshot", "RemainAfterExit=yes", `ExecStart=sh -c "echo start >>/diary"`, `ExecStop=sh -c "sleep 1; echo stop >>/diary"`)
	rig.WantOutput(t, s, "systemctl start diary", "")
}

// TestSystemd has an image that knows nothing of waxvm. The slow tests have the stock ones.
func TestSystemd(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Init: "/sbin/init"})
	rig.WantOutput(t, s, "echo early >/tmp/early; systemctl is-system-running --wait; hostname", "running\n"+s.Name()+"\n")
	id := rig.Output(t, rig.Script(t, s, "cat /etc/machine-id"))
	t.Run("probes", func(t *testing.T) { checkSealProbes(t, s) })

	startLoggingUnit(t, s)
	rig.Pause(t, s)
	rig.WantOutput(t, s, "systemctl is-system-running; cat /diary", "running\nstart\n")
	rig.Sleep(t, s)
	rig.Must(t, s.WaitForBoot(rig.Context(t)))
	rig.WantOutput(t, s, "cat /diary /tmp/early /etc/machine-id", "start\nstop\nstart\nearly\n"+id)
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
