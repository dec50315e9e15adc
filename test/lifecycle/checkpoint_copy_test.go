//go:build linux

package lifecycle

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The scripts build each secret from two parts, since a session's records have the text of its calls.
// A tiny file is stored among the metadata. The last two secrets are in extents that stay partly in use.
const (
	writeSecrets = `mkdir /data; cd /data
		secret() { yes "$1-SECRET" | head -c $2; }
		secret tiny 30 >tiny
		secret deleted 100000 >deleted
		{ head -c 1048576 /dev/urandom; secret overwritten 8192; head -c 1048576 /dev/urandom; } >overwritten
		{ head -c 1048576 /dev/urandom; secret truncated 8192; } >truncated`
	deleteSecrets = `cd /data
		rm tiny deleted
		dd if=/dev/urandom of=overwritten bs=4096 seek=256 count=2 conv=notrunc status=none
		truncate -s 1048576 truncated`
	sumSecrets = "cd /data; cksum *"
)

// wantSecrets checks that a file on the host has all that writeSecrets wrote, or none of it.
func wantSecrets(t *testing.T, path string, want bool) {
	t.Helper()
	for _, kind := range []string{"tiny", "deleted", "overwritten", "truncated"} {
		if got := rig.FileHas(t, path, kind+"-SECRET"); got != want {
			t.Errorf("%s has the secret that was %s: %t, want %t", path, kind, got, want)
		}
	}
}

// A secretSource is an awake session that has written the secrets, and has deleted them in the call "delete".
type secretSource struct {
	*host.Session
	host                *host.Host
	dir                 string
	withSecrets, latest string // what sumSecrets printed before and after that call
}

func newSecretSource(t *testing.T) secretSource {
	s := secretSource{dir: rig.StateDir(t)}
	s.host = rig.OpenHost(t, host.Config{Dir: s.dir})
	s.Session = rig.Create(t, s.host, "source", host.Spec{Disk: 1 << 30, Checkpoints: 5})
	rig.Output(t, stampedScript(t, s.Session, "write", writeSecrets))
	s.withSecrets = rig.Output(t, rig.Script(t, s.Session, sumSecrets))
	rig.Output(t, stampedScript(t, s.Session, "delete", deleteSecrets))
	s.latest = rig.Output(t, rig.Script(t, s.Session, sumSecrets))
	return s
}

// wantCopy checks that a session has the source's latest files, and whether it can bring the secrets back.
func (s secretSource) wantCopy(t *testing.T, copied *host.Session, withCheckpoints bool) {
	t.Helper()
	rig.WantOutput(t, copied, sumSecrets, s.latest)
	_, err := copied.Undo(rig.Context(t), "delete", host.UndoOptions{})
	if !withCheckpoints {
		rig.WantKind(t, err, fs.ErrNotExist)
		return
	}
	rig.Must(t, err)
	rig.WantOutput(t, copied, sumSecrets, s.withSecrets)
}

// export returns the path of an export of the source, which must be asleep.
func (s secretSource) export(t *testing.T, withCheckpoints bool) string {
	stream := export(t, s.Session, host.ExportOptions{WithoutImages: true, WithCheckpoints: withCheckpoints})
	path := filepath.Join(t.TempDir(), "export")
	rig.Must(t, os.WriteFile(path, stream, 0o600))
	return path
}

func TestCopiesLeaveCheckpointsOut(t *testing.T) {
	t.Parallel()
	s := newSecretSource(t)
	rig.StartCounter(t, s.Session)
	rig.Must(t, s.Snapshot(rig.Context(t), "snap", host.SnapshotOptions{}))
	wantSecrets(t, s.dir+"/snapshots/snap/disk.img", false)
	rig.WantCleanDisk(t, s.dir+"/snapshots/snap/disk.img")

	fork := rig.Fork(t, s.host, s.Session, rig.WithMemory, 1)[0]
	wantSecrets(t, rig.SessionPath(s.dir, fork.Name(), "disk.img"), false)
	rig.WantCount(t, fork, 1)
	s.wantCopy(t, fork, false)
	wantNewCallUndone(t, fork)

	rig.WantCount(t, s.Session, 1)
	rig.Sleep(t, s.Session)
	wantSecrets(t, s.export(t, false), false)
	wantSecrets(t, s.export(t, true), true)
}
