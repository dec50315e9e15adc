//go:build linux

package seal

import (
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// addCheckpoint writes text to /note in a call whose ID is that text.
func addCheckpoint(t *testing.T, s *host.Session, text string) {
	t.Helper()
	cmd := s.Command(rig.Context(t), "sh", "-c", `echo "$0" >/note`, text)
	cmd.ID = text
	rig.Output(t, cmd)
}

func undo(t *testing.T, s *host.Session, id string) {
	t.Helper()
	rig.Must(t, rig.ErrOf(s.Undo(rig.Context(t), id, host.UndoOptions{})))
}

// With containers, the tenant has directories of the very file system that holds its checkpoints.
// The probes run after an undo, which builds the seal anew.
func TestSealWithCheckpoints(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools", Containers: new(true), Checkpoints: 10})
	for _, text := range []string{"first", "second", "third"} {
		addCheckpoint(t, s, text)
	}
	undo(t, s, "third")
	checkSealProbes(t, s)
	// Names with one hash can overflow a directory of btrfs, which older kernels took for a failure of the whole volume.
	// Adding the polynomial of the hash to a name leaves its hash as it is.
	rig.WantOutput(t, s, `perl -e 'for (0 .. 20) {
		$name = "/tmp/" . ("a" x 255 ^ "\0" x (5 * $_) . "\xf1\x76\xec\x05\x01");
		open F, ">$name" or mkdir $name or link "/note", $name or rename "/note", $name or $error = $!; } print $error'`,
		"Value too large for defined data type")
	undo(t, s, "second")
	rig.WantGuestFile(t, s, "/note", "first\n")
}
