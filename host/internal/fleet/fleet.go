//go:build linux

// Package fleet makes a host one node of many, which share a volume. Any node takes any request.
//
// The volume's locks decide which node has a session (package volume). Kubernetes only says which nodes there are,
// and how full they are (package leases). So a wrong or stale Lease can delay a request, but can't give a session two VMs.
//
//	members.go   what this node knows of the others
//	route.go     finding a session's owner, or giving it one
//	place.go     choosing that owner
//	relay.go     passing an RPC to another node
//	gather.go    the load of every node, and in events.go its events
//	settings.go  telling the others of a change to projects or keys
//	handover.go  letting go of a session that has no VM
//	drain.go     pausing every session, and resuming each elsewhere
//	tidy.go      the chores that one node does for all
//	front.go     what E2B's API needs of a node, and in keepers.go the one node that has a thing in memory
package fleet

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/fleet/volume"
	"github.com/waxvm/waxvm/host/internal/hostconn"
	"github.com/waxvm/waxvm/host/internal/server"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/host/internal/vmm"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Options describe a node.
type Options struct {
	Name    string
	Address string // where the other nodes reach [Node.ServePeers]
	Volume  string // the absolute path of the shared state directory
	// Machine is set if the volume is a local file system. It identifies this machine, to which the fleet must then keep.
	Machine  string
	Registry Registry
	// Dial connects to another node's address, and makes sure that each end is one of the fleet's.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

// A Node is one stay of a daemon in a fleet. It is opened once, as [server.Fleet], and is safe for concurrent use.
type Node struct {
	options  Options
	self     state.Node
	platform vmm.Platform
	logger   *slog.Logger

	localStore *state.Store // has the VMs' directories
	volume     *volume.Volume
	engine     *engine.Engine
	server     *server.Local
	loopback   *hostconn.Conn // to server
	members    *members
	peers      *peers
	owners     ownerCache
	requests   requests
	loops      sync.WaitGroup
}

var _ server.Fleet = (*Node)(nil)

// New returns a node that has yet to be opened.
func New(options Options) *Node {
	return &Node{
		options: options, self: state.Node{ID: state.NewID(), Name: options.Name, Address: options.Address}, peers: newPeers(options.Dial),
		requests: requests{open: map[*server.RPC]func(){}, departing: map[string]bool{}},
	}
}

// Open joins the fleet. The directory in config is the node's own, on this machine.
// Whether Open fails or not, the caller must call Close, after it has closed any server.
func (n *Node) Open(config engine.Config) (_ *server.Local, err error) {
	n.logger, n.platform = config.Logger, config.Driver.Platform()
	// A node's VMs and their files end with it, as those of a throwaway host do.
	n.localStore, err = state.Open(state.Options{Dir: config.Dir, Arch: config.Assets.Arch(), FS: config.FS, Logger: n.logger, Throwaway: true})
	if err != nil {
		return nil, err
	}
	if n.volume, err = volume.Join(config.FS, n.options.Volume, n.localStore.ThrowawayDir(), n.self); err != nil {
		return nil, err
	}
	n.members = &members{node: n, known: map[string]*member{}}
	settings := n.settingsVersion()
	config.Dir, config.FS, config.Announce = n.options.Volume, n.volume, n.announce
	if n.engine, err = engine.Open(config); err != nil {
		return nil, err
	}
	n.server = server.NewLocal(n.engine, n.route)
	if n.loopback, err = hostconn.New(n.server.Dial); err == nil {
		err = n.members.join()
	}
	if err != nil {
		return nil, errors.Join(err, n.server.Close())
	}
	n.loops.Go(n.members.keepUp)
	n.loops.Go(func() { n.followSettings(settings) })
	n.loops.Go(n.tidy)
	n.loops.Go(n.balance)
	n.loops.Go(n.closeIfLost)
	n.loops.Go(func() { n.volume.LogSilences(n.engine.Context(), n.logger) })
	return n.server, nil
}

// closeIfLost kills the node's VMs, and so their egress, as soon as another node may have their sessions.
func (n *Node) closeIfLost() {
	select {
	case <-n.volume.Lost().Done():
		n.logger.Error("killing this node's VMs", "error", n.Lost())
		_ = n.engine.Close() // the host's own Close returns the same error
	case <-n.engine.Context().Done():
	}
}

// Lost returns an error if the node has lost its locks, and so has closed its host. The daemon can join again with a new Node.
// It must not be called after Close.
func (n *Node) Lost() error {
	if n.volume == nil {
		return nil
	}
	return context.Cause(n.volume.Lost())
}

// Close leaves the fleet.
func (n *Node) Close() {
	n.loops.Wait()
	n.peers.closeAll()
	if n.loopback != nil {
		n.loopback.Close()
		n.members.leave()
	}
	if n.volume != nil {
		n.volume.Leave()
	}
	if n.localStore != nil {
		_ = n.localStore.Close() // the next node in this directory deletes what is left
	}
}

// ServePeers serves the other nodes until ctx ends or the host closes. The listener must admit nobody else.
func (n *Node) ServePeers(ctx context.Context, listener net.Listener) error {
	return n.server.ServePeers(ctx, listener)
}

var errVolumeSilent = errkind.Unreachable.Errorf("the fleet's volume does not answer; try again")

// Ready returns an error if clients had better use another node.
func (n *Node) Ready() error {
	switch {
	case n.isDraining():
		return errDraining
	case !n.volume.IsSafe():
		return errVolumeSilent
	}
	return nil
}

// Status is what a node reports of itself alone.
type Status struct {
	Load     *pb.GetLoadResponse
	Sessions map[string][]*pb.Session // those that the node owns, by project
	Nodes    int                      // how many live nodes it knows of, itself included
	HasLease bool
}

// Status describes the node. It fails rather than wait for a volume that is silent.
func (n *Node) Status() (Status, error) {
	if !n.volume.IsSafe() {
		return Status{}, errVolumeSilent
	}
	status := Status{Load: n.engine.Load(), Sessions: map[string][]*pb.Session{}, Nodes: 1 + len(n.members.others()), HasLease: n.members.hasLease()}
	for _, p := range n.engine.Projects() {
		status.Sessions[p.Name()] = p.OwnSessions()
	}
	return status, nil
}
