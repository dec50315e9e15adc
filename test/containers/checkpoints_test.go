//go:build linux && slow

package containers

import (
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// An undo takes back what a container did to the session's files, and leaves Docker's own store as it is.
func TestSlowDockerWithCheckpoints(t *testing.T) {
	h, spec := rig.SharedHost(t), host.Spec{Image: rig.DockerImage(t), CPUs: rig.UnlessShort(2, 1)}
	s := rig.NewSession(t, h, spec)
	run(t, s, `tar -ch /bin/sh /bin/cat $(ldd /bin/sh | grep -o '/[^ ]*') | docker import - tiny; mkdir /work`)
	rig.Update(t, s, func(spec *host.Spec) { spec.Checkpoints = 5 })
	rig.Sleep(t, s)

	const inContainer = "docker run --rm -v data:/data -v /work:/work tiny /bin/sh -c "
	wantOutput(t, s, "docker info -f '{{.Driver}}'; "+inContainer+"'echo old >/work/file'", "overlay2\n")
	change := s.Command(t.Context(), "sh", "-ec", inContainer+"'echo new >/work/file; echo kept >/data/file'")
	change.ID, change.Timeout = "change", 8*rig.Timeout
	rig.Output(t, change)
	rig.Pause(t, s)
	rig.Must(t, rig.ErrOf(s.Undo(rig.Context(t), change.ID, host.UndoOptions{})))
	const read = inContainer + "'/bin/cat /work/file /data/file'"
	wantOutput(t, s, read, "old\nkept\n")

	fork := rig.Fork(t, h, s, host.SnapshotOptions{}, 1)[0]
	rig.Sleep(t, s)
	wantOutput(t, fork, read, "old\nkept\n")
}
