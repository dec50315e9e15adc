//go:build linux && fleet

package nfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestUnsoundMountIsRefused(t *testing.T) {
	for options, reason := range map[string]string{
		"vers=4.2,hard":           "caches file attributes",
		"vers=4.1,hard,actimeo=0": "only version 4.2",
		"vers=4.2,soft,actimeo=0": "a soft mount",
	} {
		t.Run(options, func(t *testing.T) { nodeA.wantRefused(t, options, reason) })
	}
	t.Run("root_squash", func(t *testing.T) { nodeC.wantRefused(t, soundOptions, "no_root_squash") })
	t.Run("recover_lost_locks", func(t *testing.T) {
		const setting = "/sys/module/nfs/parameters/recover_lost_locks"
		rig.Must(t, os.WriteFile(setting, []byte("Y"), 0))
		defer func() { rig.Must(t, os.WriteFile(setting, []byte("N"), 0)) }()
		nodeA.wantRefused(t, soundOptions, "recover_lost_locks")
	})
}

// wantRefused mounts the volume, and checks that the node's daemon exits with a reason.
func (n node) wantRefused(t *testing.T, options, reason string) {
	t.Helper()
	n.mount(t, options)
	serve := n.serveCommand()
	var output strings.Builder
	serve.Stderr = &output
	rig.Must(t, serve.Start())
	defer time.AfterFunc(time.Minute, func() { _ = serve.Process.Kill() }).Stop()
	if _ = serve.Wait(); serve.ProcessState.ExitCode() <= 0 || !strings.Contains(output.String(), reason) {
		t.Errorf("serve ended with %v, want it to fail with %q:\n%s", serve.ProcessState, reason, &output)
	}
}

func TestPauseResumesOnAnotherNode(t *testing.T) {
	ctx := rig.Context(t)
	a := nodeA.start(t)
	onA := a.newSession("moved")
	b := nodeB.start(t)
	cmd := rig.ScriptAs(t, onA, "waiter", `word=remembered; echo waiting; read reply; echo $word $reply >/answer`)
	rig.StdinPipe(t, cmd)
	rig.WantNext(t, rig.StartReading(t, cmd), "waiting\n")
	rig.Must(t, cmd.Detach())

	// Saved memory is good only while the disk's modification time stays. A server may change that time when
	// one client looks at a file that another is writing to.
	startWriter(t, onA)
	for range 20 {
		rig.Must(t, rig.ErrOf(b.List(ctx)))
	}
	rig.Pause(t, onA)
	rig.Must(t, rig.ErrOf(b.List(ctx)))
	a.drain()
	onB := rig.Session(t, b.Host, "moved")
	rig.Must(t, onB.Wake(ctx))
	b.wantAwakeHere("moved")
	if reason := rig.VM(t, onB).ColdReason; reason != "" {
		t.Fatalf("node b booted it anew: %s", reason)
	}

	// A drain hands a running session over.
	a = nodeA.startDaemon(t)
	b.drain()
	a.wantAwakeHere("moved")
	onA = rig.Session(t, a.Host, "moved")
	rig.Must(t, onA.SendInput(ctx, "waiter", []byte("resumed\n")))
	rig.Must(t, onA.Attach(ctx, "waiter").Run())
	rig.WantGuestFile(t, onA, "/answer", "remembered resumed\n")
	rig.Must(t, a.Remove(ctx, "moved"))
	wantNothingLeft(t)
	a.drain()
}

func TestCopiesAndRemovals(t *testing.T) {
	ctx := rig.Context(t)
	a := nodeA.start(t)
	source := a.newSession("source")
	b := nodeB.start(t)
	rig.Output(t, appendLine(t, source, "copied"))

	rig.Must(t, source.Snapshot(ctx, "saved", host.SnapshotOptions{}))
	fromSnapshot := rig.Create(t, b.Host, "from-snapshot", host.Spec{From: "saved"})
	rig.WantOutput(t, fromSnapshot, "cat /acknowledged", "copied\n")
	forks, err := rig.Session(t, b.Host, "source").Fork(ctx, rig.WithMemory, "fork")
	rig.Must(t, err)
	rig.WantOutput(t, forks[0], "cat /acknowledged", "copied\n")

	rig.Must(t, b.RemoveSnapshot(ctx, "saved"))
	rig.Must(t, b.Remove(ctx, "source"))
	rig.Must(t, a.Remove(ctx, "from-snapshot"))
	rig.Sleep(t, forks[0])
	rig.Must(t, a.Remove(ctx, "fork"))
	wantNothingLeft(t)
	a.drain()
	b.drain()
}

func TestImageIsSharedAndFreed(t *testing.T) {
	ctx := rig.Context(t)
	a, b := nodeA.start(t), nodeB.start(t)
	file := filepath.Join(t.TempDir(), "tool.img")
	rig.Must(t, fixture.Disk(ctx, file, fixture.Files{"greeting": []byte("hello\n")}))
	image, err := a.Images().Add(ctx, "tool", file)
	rig.Must(t, err)

	spec := smallSpec
	spec.Tools = []host.ToolDisk{{Image: "tool", Path: "/opt/tool"}}
	s := rig.Create(t, b.Host, "user", spec)
	rig.WantOutput(t, s, "cat /opt/tool/greeting", "hello\n")
	rig.Must(t, b.Images().Remove("tool"))
	rig.Must(t, a.Remove(ctx, "user"))
	rig.Must(t, rig.ErrOf(a.Images().List())) // which frees the images that nothing uses
	if _, err := os.Stat(rig.ImagePath(export, image.Digest)); !os.IsNotExist(err) {
		t.Errorf("the image is still on the volume: %v", err)
	}
	wantNothingLeft(t)
	a.drain()
	b.drain()
}

// wantNothingLeft checks that the server soon has no session, no snapshot and no unfinished work.
// An NFS client renames a file to .nfs* if it is removed while it is open.
func wantNothingLeft(t *testing.T) {
	t.Helper()
	const patience = 20 * time.Second
	var left []string
	start := time.Now()
	rig.PollUntil(t, "the volume is tidy", func() bool {
		left = strayFiles()
		return len(left) == 0 || time.Since(start) > patience
	})
	if len(left) > 0 {
		t.Errorf("after %v, the volume still has %q", patience, left)
	}
}

func strayFiles() (found []string) {
	_ = fs.WalkDir(os.DirFS(export), ".", func(path string, _ fs.DirEntry, _ error) error { // a file may vanish meanwhile
		parent, name := filepath.Split(path)
		if path != "." && strings.HasPrefix(name, ".") || slices.Contains([]string{"sessions/", "snapshots/"}, parent) {
			found = append(found, path)
		}
		return nil
	})
	return found
}
