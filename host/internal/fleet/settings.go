//go:build linux

package fleet

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host/internal/cond"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Each node keeps the projects and keys in memory. The node that changes them tells the others. For any that it can't reach,
// it also replaces a file with random text, which every node looks at.
const settingsFile = "settings.version"

const (
	// announceTimeout is how long a change waits for a node that has been reached.
	announceTimeout = 10 * time.Second
	// refreshInterval bounds how long a change can go unnoticed if its node died before announcing it.
	refreshInterval = time.Minute
)

func (n *Node) settingsPath() string { return filepath.Join(n.options.Volume, settingsFile) }

func (n *Node) settingsVersion() string {
	text, _ := n.volume.ReadFile(n.settingsPath()) // an error counts as a change
	return string(text)
}

// announce is the engine's Announce.
func (n *Node) announce() {
	if err := n.volume.Replace(n.settingsPath(), []byte(rand.Text())); err != nil {
		n.logger.Warn("a node that doesn't answer may notice a change of projects or keys late", "error", err)
	}
	ctx, cancel := context.WithTimeout(n.engine.Context(), announceTimeout)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, relayHeader, string(afterRefresh))
	var telling sync.WaitGroup
	for _, other := range n.members.current() {
		telling.Go(func() {
			if conn, err := n.peers.connect(ctx, other.Address); err == nil {
				_, _ = pb.NewProjectServiceClient(conn).GetCaller(ctx, &pb.GetCallerRequest{}) // if this fails, the node has the file to go by
			}
		})
	}
	telling.Wait()
}

// followSettings refreshes the engine whenever the file changes from the version that the engine has read.
func (n *Node) followSettings(version string) {
	refreshed := time.Now()
	for cond.Sleep(n.engine.Context(), renewInterval) {
		latest := n.settingsVersion()
		if latest == version && time.Since(refreshed) < refreshInterval {
			continue
		}
		end, err := n.engine.Begin()
		if err != nil {
			return
		}
		if err := n.engine.Refresh(); err != nil {
			n.logger.Warn("can't read the projects and keys", "error", err)
		} else {
			version, refreshed = latest, time.Now()
		}
		end()
	}
}
