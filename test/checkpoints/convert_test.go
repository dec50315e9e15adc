//go:build linux

package checkpoints

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// awkwardChanges uses each way in which an overlay stores a change.
const awkwardChanges = `set -e
	perl -e 'rename "/usr/share/perl5", "/opt/moved" or die $!'; rm /opt/moved/Debconf/Log.pm /etc/issue
	rm -r /etc/apt; mkdir /etc/apt; mkfifo /etc/apt/fifo; ln -s nowhere /etc/apt/link
	echo '# changed' >>/usr/bin/perlbug; ln /usr/bin/perlbug /opt/third-name
	truncate -s 1G /opt/sparse; chown 4294967294:7 /opt/sparse; chmod 4750 /opt/sparse
	python3 -Sc 'import os; os.setxattr("/opt/sparse", "user.note", b"kept")'
	echo layer >/var/lib/docker/layer`

const describeChanges = `find /opt /etc/apt /etc/issue* /usr/share/perl5 /usr/bin/perlthanks /var/lib/docker -mindepth 0 \
	\( -type d -printf '%p %M %U\n' -o -printf '%p %M %U:%G %s %n %l %T@\n' \) 2>&1 | sort
	tail -1 /usr/bin/perlthanks; du /opt/sparse; python3 -Sc 'import os; print(os.getxattr("/opt/sparse", "user.note"))'`

func TestTurningCheckpointsOnAndOff(t *testing.T) {
	t.Parallel()
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Containers: new(true), Disk: 512 << 20})
	setCheckpoints := func(count int, disk int64) {
		rig.Update(t, s, func(spec *host.Spec) { spec.Checkpoints, spec.Disk = count, disk })
		rig.Sleep(t, s)
	}
	runAs(t, s, "early", awkwardChanges+"; fallocate -l 200M /filler")
	before := rig.Output(t, rig.Script(t, s, describeChanges))
	if !strings.Contains(before, "# changed") {
		t.Fatalf("the image has no hard link to try: %s", before[len(before)-200:])
	}
	rig.WantKind(t, tryUndo(t, s, "early"), fs.ErrInvalid, "--checkpoints")

	// The files fill over half of the disk, so the session stays as it is.
	setCheckpoints(3, 512<<20)
	if warning := runAs(t, s, "no-room", "true").CheckpointWarning; !strings.Contains(warning, "--disk") {
		t.Errorf("the warning is %q", warning)
	}
	rig.WantKind(t, tryUndo(t, s, "no-room"), fs.ErrInvalid, "no room", "--disk")

	setCheckpoints(3, 768<<20)
	rig.WantOutput(t, s, describeChanges, before)
	rig.WantOutput(t, s, "fallocate -l 390M /more && rm /more", "") // the old copy has given its room back
	runAs(t, s, "wreck", "rm -r /opt /usr/bin/perlbug; echo more >>/var/lib/docker/layer")
	undoAs(t, s, "undo", "wreck")
	rig.WantGuestFile(t, s, "/var/lib/docker/layer", "layer\nmore\n")
	rig.WantOutput(t, s, "tail -1 /usr/bin/perlthanks; ls /opt", "# changed\nmoved\nsparse\nthird-name\n")
	wantCalls(t, s, "early: no-room: wreck:cuk undo:ck")

	setCheckpoints(0, 1<<30)
	rig.WantOutput(t, s, "fallocate -l 630M /more && ls /opt", "moved\nsparse\nthird-name\n")
	wantCalls(t, s, "early: no-room: wreck:cu undo:c")
	setCheckpoints(3, 1<<30)
	rig.WantKind(t, tryUndo(t, s, "undo"), fs.ErrNotExist, "dropped")
}
