package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/fleet"
	"github.com/waxvm/waxvm/host/internal/fleet/leases"
	"github.com/waxvm/waxvm/host/internal/fleet/volume"
	"github.com/waxvm/waxvm/host/internal/listen"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
)

// nodeMarker is the name of a file in a node's own directory. It holds the path of the fleet's volume.
const nodeMarker = "fleet"

// IsNode reports whether the user's state directory is a node's own, and so has no sessions or images in it.
func IsNode() bool {
	dir, err := state.Locate("")
	return err == nil && directory(dir).checkNoNode() != nil
}

// checkNoNode returns an error if a daemon that is in no fleet would find the directory empty, since it is a node's.
func (d directory) checkNoNode() error {
	marker := filepath.Join(string(d), nodeMarker)
	if _, err := os.Stat(marker); err != nil {
		return nil //nolint:nilerr // there is no marker
	}
	return fmt.Errorf("%s belongs to a node of a fleet, whose daemon is not running; start `waxvm serve --fleet`, or delete %s", d, marker)
}

// A member is what a daemon needs to be a fleet's node.
type member struct {
	*fleet.Node
	peers *listen.Peers
}

// serveInFleet serves as a node until ctx ends. Whenever the node loses its locks, it joins the fleet anew.
func (s *service) serveInFleet(ctx context.Context) error {
	options, err := s.dir.fleetOptions(s.options.Fleet)
	if err != nil {
		return err
	}
	s.stateDir = options.Volume
	s.options.Drain = cmp.Or(s.options.Drain, -1) // the VMs die with the daemon, so all of them are to be paused first
	for hasServed := false; ; {
		lost, err := s.serveAsNode(ctx, options)
		if hasServed = hasServed || lost; !hasServed || ctx.Err() != nil {
			return err
		}
		s.config.Logger.Warn("joining the fleet again", "error", err)
		if !cond.Sleep(ctx, time.Second) {
			return nil
		}
	}
}

func (s *service) serveAsNode(ctx context.Context, options fleet.Options) (lost bool, err error) {
	peers, err := listen.OpenPeers(s.options.Fleet.Listen, filepath.Join(options.Volume, "tls"))
	if err != nil {
		return false, err
	}
	defer peers.Close()
	options.Address, options.Dial = cmp.Or(options.Address, peers.Address()), peers.Dial
	node := fleet.New(options)
	defer node.Close()
	config := s.config
	config.Fleet = node
	config.Logger.Info("joining the fleet", "node", options.Name, "address", options.Address, "volume", options.Volume)
	err = s.serve(ctx, config, &member{node, peers})
	return node.Lost() != nil, cmp.Or(node.Lost(), err)
}

// fleetOptions checks all that a node needs before it joins, and marks the directory as a node's.
func (d directory) fleetOptions(flags Fleet) (options fleet.Options, err error) {
	machine, _ := os.Hostname()
	options.Name, options.Address = cmp.Or(flags.Node, machine), flags.Address
	if options.Name == "" || len(options.Name) > 253 || printable.Line(options.Name) != options.Name {
		return options, errors.New("--node must be a line of up to 253 bytes")
	}
	if err := checkPeerAddress(cmp.Or(flags.Address, flags.Listen)); err != nil {
		return options, err
	}
	if options.Volume, err = d.checkVolume(flags.Volume); err != nil {
		return options, err
	}
	isLocal, err := volume.Check(options.Volume)
	if isLocal {
		options.Machine, err = vmm.HostBoot()
	}
	if err = cmp.Or(err, vmm.CheckFence()); err != nil {
		return options, err
	}
	if options.Registry, err = leases.Open(); err != nil {
		return options, err
	}
	return options, os.WriteFile(filepath.Join(string(d), nodeMarker), []byte(options.Volume+"\n"), 0o600)
}

func checkPeerAddress(address string) error {
	name, _, err := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(name); err != nil || name == "" || ip.IsUnspecified() {
		return fmt.Errorf("other nodes can't reach this one at %.80q; give --peer-listen, or else --peer-address, an ADDRESS:PORT that they can", address)
	}
	return nil
}

// checkVolume returns the real path of a volume that is apart from the node's own directory.
func (d directory) checkVolume(named string) (string, error) {
	path, err := filepath.Abs(named)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fmt.Errorf("--volume: %w; name a directory on the volume that the nodes share", err)
	}
	own, err := filepath.EvalSymlinks(string(d))
	if err != nil {
		return "", err
	}
	if strings.HasPrefix(own+"/", path+"/") || strings.HasPrefix(path+"/", own+"/") {
		return "", fmt.Errorf("the node's own directory %s and the volume %s overlap; set WAXVM_DIR to a directory on this machine alone", d, path)
	}
	if sessions, snapshots := state.Names(string(d)); len(sessions)+len(snapshots) > 0 {
		return "", fmt.Errorf("%s has sessions or snapshots, which a fleet would not see; copy it to the volume, and set WAXVM_DIR to an empty directory", d)
	}
	return path, nil
}
