//go:build linux

package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Nobody has asked for the pause of a session whose node drains, so the fleet owes that session a wake. Until it has had one,
// the session has a file in this directory of the volume.
const drainedDir = "drained"

// drained is the contents of such a file.
type drained struct {
	Memory string    `json:"memory"` // the version of the saved memory
	Time   time.Time `json:"time"`
}

const (
	// resumeTimeout limits one attempt to wake a drained session.
	resumeTimeout = 30 * time.Second
	// resumePatience is how long a drained session waits for a node that can resume its memory to join. It then boots from its disk.
	resumePatience = 2 * time.Minute
)

var errDraining = errkind.Draining.Errorf("the node is draining")

func (n *Node) isDraining() bool { return n.engine.Draining().Err() != nil }

func (n *Node) drainedFile(p *engine.Project, name string) string {
	return filepath.Join(n.options.Volume, drainedDir, p.Name()+"@"+name)
}

// drain pauses the node's sessions, and has other nodes resume them. It returns once the node owns none.
// From then on the node takes no session, but it still relays.
func (n *Node) drain(ctx context.Context) error {
	if err := n.volume.WaitUntilSafe(ctx); err != nil {
		return err
	}
	return n.engine.Evacuate(ctx, func(p *engine.Project, name string) {
		saved, err := p.Dir(name).Memory()
		if err != nil { // it has been resumed already, or removed
			return
		}
		if err = n.volume.Mkdir(filepath.Join(n.options.Volume, drainedDir)); err == nil || errors.Is(err, fs.ErrExist) {
			text, _ := json.Marshal(drained{saved.Version(), time.Now()}) // never fails
			err = n.volume.Replace(n.drainedFile(p, name), text)
		}
		if err = errors.Join(err, n.resume(ctx, p, name, 0)); err != nil {
			n.logger.Info("a drained session stays paused for now", "session", protocol.FullName(p.Name(), name), "reason", err)
		}
	})
}

var errNoMatch = errkind.Unreachable.Errorf("no other node has the VMM, kernel and CPU to resume its memory")

// resume wakes a session that was drained so long ago.
func (n *Node) resume(ctx context.Context, p *engine.Project, name string, age time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, resumeTimeout)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, protocol.ProjectHeader, p.Name())
	d := demandOf(p.Dir(name))
	if slices.ContainsFunc(append(n.members.current(), n.describe()), func(m Member) bool { return !m.Draining && d.canResumeOn(m.Platform) }) {
		ctx = metadata.AppendToOutgoingContext(ctx, mustResumeHeader, "1")
	} else if age < resumePatience {
		return errNoMatch
	}
	if _, err := retry.Do(ctx, pb.NewSessionServiceClient(n.loopback).WakeSession, &pb.WakeSessionRequest{Name: name}); err != nil {
		return err
	}
	return n.volume.RemoveAll(n.drainedFile(p, name))
}

// resumeDrained tries again to wake the sessions that no node could take when they were drained.
func (n *Node) resumeDrained(ctx context.Context) {
	dir := filepath.Join(n.options.Volume, drainedDir)
	files, _ := n.volume.ReadDir(dir) // there is none until the first drain
	var resuming errgroup.Group
	resuming.SetLimit(16)
	for _, file := range files {
		resuming.Go(func() error { return n.resumeIfOwed(ctx, filepath.Join(dir, file.Name())) })
	}
	_ = resuming.Wait() // the next round tries again
}

func (n *Node) resumeIfOwed(ctx context.Context, path string) error {
	text, err := n.volume.ReadFile(path)
	if err != nil {
		return err
	}
	var record drained
	_ = json.Unmarshal(text, &record) // a damaged file matches no memory
	project, name, _ := strings.Cut(filepath.Base(path), "@")
	if p, err := n.engine.Project(project); err == nil && protocol.CheckName("session", name) == nil {
		saved, err := p.Dir(name).Memory()
		if state.IsTransient(err) {
			return err
		} else if err == nil && saved.Version() == record.Memory {
			return n.resume(ctx, p, name, time.Since(record.Time))
		}
	}
	return n.volume.RemoveAll(path)
}
