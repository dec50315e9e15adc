//go:build linux

package rig

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/rpc"
)

// StateDir returns a directory for hosts that come and go. When the test ends, a last host removes
// its sessions, which must leave no process behind.
func StateDir(t *testing.T) string { return RemoveSessionsAtEnd(t, SeededDir(t)) }

func RemoveSessionsAtEnd(t *testing.T, dir string) string {
	t.Cleanup(func() {
		ctx := context.Background()
		h, err := host.Open(host.Config{Dir: dir, Assets: AssetsDir})
		Must(t, err)
		defer h.Close()
		sessions, err := h.List(ctx)
		for _, info := range sessions {
			for _, log := range []string{"console.log", "audit.log"} {
				if text, _ := os.ReadFile(SessionPath(dir, info.Name, log)); t.Failed() && len(text) > 0 {
					t.Logf("the end of %s's %s:\n%s", info.Name, log, text[max(0, len(text)-32<<10):])
				}
			}
			err = errors.Join(err, h.Remove(ctx, info.Name))
		}
		Must(t, err)
		WantNoProcessIn(t, dir)
	})
	return dir
}

// OpenHost opens a host whose VMs outlive it, by default in a new directory.
func OpenHost(t *testing.T, config host.Config) *host.Host {
	t.Helper()
	if config.Dir == "" {
		config.Dir = StateDir(t)
	}
	if config.Assets == "" {
		config.Assets = AssetsDir
	}
	h, err := host.Open(config)
	Must(t, err)
	t.Cleanup(func() { Must(t, h.Close()) })
	return h
}

func SessionPath(dir, name, file string) string { return filepath.Join(dir, "sessions", name, file) }

func WantNoSessionIn(t *testing.T, dir string) {
	t.Helper()
	for _, shelf := range []string{"sessions", "throwaway"} {
		if left, _ := filepath.Glob(filepath.Join(dir, shelf, "*")); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
	}
}

func Load(t *testing.T, h *host.Host) host.Load {
	t.Helper()
	load, err := h.Load(Context(t))
	Must(t, err)
	return load
}

// DialGRPC connects to a daemon's socket as a client without the library would.
func DialGRPC(t *testing.T, socket string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("unix:"+socket, append(rpc.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}
