//go:build linux

package tenantns

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/cgroup"
)

// callCgroupPrefix starts the name of each callGroup.
const callCgroupPrefix = "call-"

// ErrNoCgroups means that a tenant with containers has used up its cgroups, among which its calls' count.
var ErrNoCgroups = errors.New("no cgroup can be created")

// A callGroup is the cgroup of one Process at a time, with the files that the init keeps open.
type callGroup struct {
	cgroup.Group
	procs int // whoever writes to this descriptor joins the cgroup, with the init's permission
	usage *cgroup.Usage
}

// callGroups creates callGroups, and keeps a few empty ones. Creating and removing a cgroup takes half as much work as
// running a small program.
type callGroups struct {
	parent cgroup.Group

	mu      sync.Mutex
	created int
	spare   []*callGroup
	closed  bool
}

const maxSpareGroups = 4

// take returns a cgroup that has no process, and whose usage starts from nothing.
func (gs *callGroups) take() (*callGroup, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if last := len(gs.spare) - 1; last >= 0 {
		g := gs.spare[last]
		gs.spare = gs.spare[:last]
		return g, nil
	}
	gs.created++
	group, err := gs.parent.Create(fmt.Sprint(callCgroupPrefix, gs.created))
	if errors.Is(err, unix.EAGAIN) {
		return nil, ErrNoCgroups
	} else if err != nil {
		return nil, err
	}
	procs, err := unix.Open(group.File("cgroup.procs"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		group.Remove()
		return nil, err
	}
	return &callGroup{group, procs, group.OpenUsage()}, nil
}

// prepare creates a cgroup ahead of need.
func (gs *callGroups) prepare() error {
	g, err := gs.take()
	if err == nil {
		gs.keep(g)
	}
	return err
}

// keep takes back a cgroup whose usage has been reset. It returns false if there is no need for it.
func (gs *callGroups) keep(g *callGroup) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if gs.closed || len(gs.spare) == maxSpareGroups {
		return false
	}
	gs.spare = append(gs.spare, g)
	return true
}

func (gs *callGroups) close() {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.spare {
		g.closeFiles()
		g.Remove()
	}
	gs.spare, gs.closed = nil, true
}

func (g *callGroup) closeFiles() {
	unix.Close(g.procs)
	g.usage.Close()
}

func (g *callGroup) rmdir() error { return unix.Rmdir(string(g.Group)) }

// killAgain is like Kill, but leaves FUSE connections alone, so it may be repeated while a process is stuck. It also
// removes the cgroup and its descendants, if they are empty.
func (g *callGroup) killAgain() {
	_ = g.Set("cgroup.kill", "1")
	g.WaitEmpty(cgroup.KillTimeout)
	g.Remove()
}
