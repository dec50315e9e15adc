//go:build linux

package tenant

import (
	"os"
	"path"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These files lead container engines to waxvm-runc. Docker looks for runc in its PATH, and Podman in its settings.
// In a later boot without containers, waxvm-runc is missing, and each engine goes on to the real runtime.
const (
	runcLink       = "/usr/local/sbin/runc"
	podmanSettings = "/etc/containers/containers.conf.d/waxvm-gateway.conf"
	podmanRuntimes = `[engine.runtimes]
crun = ["` + wire.Shared + `/crun", "/usr/bin/crun", "/usr/local/bin/crun"]
runc = ["` + wire.Shared + `/runc", "/usr/bin/runc", "/usr/sbin/runc", "/usr/local/bin/runc"]
`
)

// redirectRuntimes writes those files, even if no engine is installed yet. It leaves the tenant's own alone.
// Errors are ignored, because the session must boot even if the tenant has broken these paths.
func redirectRuntimes() {
	_ = os.MkdirAll(path.Dir(runcLink), 0o755)
	_ = os.Symlink(wire.Shared+"/runc", runcLink)
	_ = writeIfEmpty(podmanSettings, podmanRuntimes)
}

// firstCallSocket returns the socket that systemd must be listening on before a call may start.
// If systemd starts Docker, that is Docker's, so that a boot's first docker command waits for the daemon.
func firstCallSocket(setup wire.Setup) string {
	if setup.Containers && exists("/etc/systemd/system/sockets.target.wants/docker.socket") {
		return "/run/docker.sock"
	}
	return "/run/systemd/private"
}
