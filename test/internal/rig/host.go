//go:build linux

package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/rpc"
)

// StateDir returns a seeded state directory that several hosts may open in turn. Its sessions are removed when the test ends.
func StateDir(t *testing.T) string { return RemoveSessionsAtEnd(t, SeededDir(t)) }

// RemoveSessionsAtEnd removes the sessions in dir when the test ends, and checks that no process is left. It returns dir.
// If the test has failed, it logs each session's console and audit log.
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

// OpenHost opens a host, and closes it when the test ends. By default the host has a new StateDir.
// To close it sooner, use CloseHost.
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
	keysDir := config.Dir
	if config.Throwaway {
		keysDir = fmt.Sprint(config.Dir, "/throwaway/", UniqueNumber()) // it shares no keys with the directory's other hosts
	}
	endpoint := NewEndpoint()
	wait, err := endpoint.Serve(h)
	Must(t, err)
	t.Cleanup(func() { Must(t, errors.Join(h.Close(), wait())) })
	return endpoint.Client(t, h, keysDir)
}

// SessionPath returns the path of a session's file in a state directory.
func SessionPath(dir, name, file string) string { return filepath.Join(dir, "sessions", name, file) }

// IsShared reports whether a file is an image or part of a saved blank VM. All the hosts of a state directory share those.
func IsShared(path string) bool {
	parent := filepath.Dir(path)
	return filepath.Base(parent) == "images" && filepath.Base(path)[0] != '.' || filepath.Base(filepath.Dir(parent)) == "blanks"
}

// WantNoSessionIn checks that a state directory holds no session, not even a throwaway host's.
func WantNoSessionIn(t *testing.T, dir string) {
	t.Helper()
	for _, subdirectory := range []string{"sessions", "throwaway"} {
		if left, _ := filepath.Glob(filepath.Join(dir, subdirectory, "*")); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
	}
}

// Load returns a host's load.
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
