//go:build linux

package machine

import (
	"fmt"
	"path"

	"github.com/waxvm/waxvm/guest/internal/disks"
	"github.com/waxvm/waxvm/guest/internal/stopwatch"
	"github.com/waxvm/waxvm/guest/internal/tenantns"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func (m *machine) prepareNamespaces() (err error) {
	m.namespaces, err = tenantns.Prepare()
	return err
}

// startNamespaces completes the tenant's namespaces, on the image and tool disks that the host has attached.
func (m *machine) startNamespaces(request *pb.BootRequest) error {
	defaults, imageInit := defaultsOf(request.GetDefaults()), request.GetInit()
	defaults.Dir = path.Join("/", defaults.Dir)
	err := m.namespaces.Start(tenantns.Config{
		Identity:   identityOf(request),
		Defaults:   defaults,
		ToolPaths:  request.GetToolPaths(),
		Containers: request.GetContainers(),
		ImageInit: tenantns.ImageInit{
			Path:     imageInit.GetPath(),
			Grace:    imageInit.GetGrace().AsDuration(),
			PowerOff: func() { m.requestStop(0) },
		},
		Stage: func(userNS int) error {
			defer stopwatch.Finish("mount the image")
			if request.GetContainers() {
				if err := stageContainers(); err != nil {
					return err
				}
			}
			return disks.Stage(request.GetToolPaths(), userNS)
		},
	})
	if err != nil {
		return err
	}
	m.namespaces.SetDefaults(defaultsOf(request.GetSessionDefaults())) // before any service starts
	m.ports.Namespaces = m.namespaces
	return nil
}

func defaultsOf(from *pb.Defaults) tenantns.Defaults {
	return tenantns.Defaults{Env: rpc.Strings(from.GetEnv()), User: string(from.GetUser()), Dir: string(from.GetDir())}
}

func identityOf(request *pb.BootRequest) wire.Identity {
	return wire.Identity{Hostname: request.GetHostname(), MachineID: request.GetMachineId()}
}

// checkImageInit fails if the image's init is not running because the image has no such program.
// If the tenant has broken the program instead, the session boots without it, so that calls can repair it.
func (m *machine) checkImageInit(path string) error {
	err := m.namespaces.ImageInitError()
	if err == nil || disks.ImageHasProgram(path) {
		return nil
	}
	return fmt.Errorf("the image has no program %q (%w); use an image that has it, such as stock:systemd, or set the init to none", path, err)
}
