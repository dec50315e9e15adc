//go:build linux && slow

package containers

import (
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// checkEngine has an engine pull, build, and run containers with a bridge, a published port, a volume and limits.
func checkEngine(t *testing.T, s *host.Session, engine string) {
	rig.Must(t, s.Upload(rig.Context(t), "testdata/stack", "/srv", host.CopyOptions{}))
	run(t, s, "engine="+engine+`
		$engine build -t app /srv/stack
		$engine network create net
		$engine run -d --name web --network net -p 8000:80 -v shared:/shared --user root app
		until curl -s localhost:8000 -d 'greet >/shared/file'; do sleep 1; done`)
	const fetch = "curl -sS https://" + rig.APIHost + "/hello"
	wantFromApp(t, s, fetch, "hello\n")
	wantOutput(t, s, engine+" exec web "+fetch, "hello\n")
	wantOutput(t, s, engine+" run --rm --network net -v shared:/v app sh -c 'cat /v/file; curl -sS web -d greet'", "greetings\ngreetings\n")
	checkLimits(t, s, engine)
}

// TestSlowDockerWithoutSystemd also allows the registry only after a first pull has failed, as a new user would.
func TestSlowDockerWithoutSystemd(t *testing.T) {
	upstream := newUpstream(t)
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: rig.DockerImage(t), Init: "none", IdleTimeout: -1})
	daemon := s.Command(t.Context(), "dockerd")
	daemon.Service = "docker"
	rig.Must(t, daemon.Start())
	rig.Must(t, daemon.Detach())
	r := rig.Try(t, rig.Script(t, s, "until docker version; do sleep 1; done; docker pull "+debianImage))
	if r.Success() || len(r.EgressDenied) != 1 || r.EgressDenied[0] != rig.FilesHost {
		t.Fatalf("a pull with no egress: %v, with the refusals %q", r.Result, r.EgressDenied)
	}
	rig.Update(t, s, upstream.Allow)
	checkEngine(t, s, "docker")
}

func TestSlowPodman(t *testing.T) {
	spec := newUpstream(t).Spec
	spec.Image, spec.Containers, spec.Memory = "podman", new(true), 1<<30
	debian := rig.DebianWith(t, "--release", "trixie", "aardvark-dns", "crun", "dbus", "nftables", "podman", "systemd-sysv")
	rig.BuildImage(t, rig.SharedStateDir(t), spec.Image, debian)
	for name, init := range map[string]string{"without systemd": "", "with systemd": "/sbin/init"} {
		t.Run(name, func(t *testing.T) {
			spec.Init = init
			s := rig.NewSession(t, rig.SharedHost(t), spec)
			rig.Must(t, s.WaitForBoot(rig.Context(t)))
			wantOutput(t, s, "podman info -f '{{.Store.GraphDriverName}}'", "overlay\n")
			checkEngine(t, s, "podman")
		})
	}
}
