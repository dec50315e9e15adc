package host

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/drivers"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/events"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

type fleet = server.Fleet

const maxWarm = 1024

// startLocalServer is the only place where a host's settings are completed from the environment and from this machine.
func startLocalServer(c Config) (localServer, error) {
	logger := cmp.Or(c.Logger, slog.Default())
	blanks := cmp.Or(c.Blanks, os.Getenv("WAXVM_BLANKS"))
	if blanks != "" && blanks != "off" {
		return nil, errkind.Invalid.Errorf("unknown setting %.80q for blank VMs: set WAXVM_BLANKS to off, or leave it empty", blanks)
	}
	if c.Warm < 0 || c.Warm > maxWarm {
		return nil, errkind.Invalid.Errorf("%d warm VMs is outside the limits: ask for 0 to %d", c.Warm, maxWarm)
	}
	assetsDir, err := assets.Find(c.Assets)
	if err != nil {
		return nil, err
	}
	settings := drivers.Settings{VMM: c.VMM, Accel: c.Accel, Jail: c.Jail, Firecracker: c.Firecracker, QEMU: c.QEMU, Cgroup: c.Cgroup, Shared: c.Fleet != nil}
	driver, err := drivers.Open(settings.WithEnv(), assetsDir, logger)
	if err != nil {
		return nil, err
	}
	dir, err := state.Locate(c.Dir)
	if err != nil {
		return nil, err
	}
	config := engine.Config{
		Dir: dir, Assets: assetsDir, Driver: driver, FS: state.OS, Gateway: outbound.Reveal(c.Egress), Logger: logger,
		Throwaway: c.Throwaway, BootTimeout: c.BootTimeout, SleepGrace: c.SleepGrace, OrphanTimeout: c.OrphanTimeout,
		MaxMemory: cmp.Or(c.MaxMemory, driver.TotalMemory()), MaxBoots: c.MaxBoots, MinFreeDisk: c.MinFreeDisk,
		PreviewURL: c.PreviewURL, BuildStock: c.BuildStock, SaveBlanks: blanks == "", Warm: c.Warm,
	}
	if c.OnEvent != nil {
		config.OnEvent = func(e events.Event) {
			c.OnEvent(SessionEvent{
				Project: e.Project, Session: e.Session, SessionID: e.SessionID,
				Kind: SessionEventKind(e.Kind), Reason: e.Reason, Time: e.Time, Took: e.Took,
			})
		}
	}
	if c.Fleet != nil {
		return c.Fleet.Open(config)
	}
	e, err := engine.Open(config)
	if err != nil {
		return nil, err
	}
	return server.NewLocal(e, nil), nil
}

func openImageStore(dir string) (imageStore, error) {
	dir, err := state.Locate(dir)
	if err != nil {
		return nil, err
	}
	return state.OpenImages(dir, assets.GuestArch(""))
}
