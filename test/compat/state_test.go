//go:build linux && compat && slow

package compat

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/test/internal/rig"
)

var stateFixture = flag.String("state-fixture", "", "have TestCompatState write the small parts of the release's state to this `file`")

// The release stores a state directory and leaves a VM running in it. Then waxvm is upgraded.
func TestCompatState(t *testing.T) {
	t.Parallel()
	c := withUpstream(rig.NewDaemonCLI(t))
	rig.Must(t, os.RemoveAll(c.Dir)) // the release must not find today's images
	release, today := releaseInstallation(c), installation{c, rig.BinDir}
	if rig.ReadText(t, release.bin+"/assets/vmlinux") == rig.ReadText(t, today.bin+"/assets/vmlinux") {
		t.Error("the two kernels are the same, so no resume here is under a new one")
	}

	processes := release.writeState()
	if *stateFixture != "" {
		release.writeStateFixture(*stateFixture)
	}
	listed, vmm := release.listings(), rig.OpenProcess(t, rig.CLIJSON[rig.CLISession](c, "info", "running", "--json").VM.PID)
	step := func(name string, do func(release, today installation)) {
		t.Run(name, func(t *testing.T) { do(releaseInstallation(c.For(t)), installation{c.For(t), rig.BinDir}) })
	}

	step("the release's daemon serves today's command", func(_, today installation) { today.wantWorking("running") })
	c.StopDaemon(unix.SIGTERM)
	step("a copy of the directory leaves the VM alone", func(_, today installation) {
		copied := today.CLI
		copied.Dir = rig.CopyWithTar(today.T, c.Dir)
		copied.Env = append(copied.Env, "WAXVM_DIR="+copied.Dir)
		state := rig.CLIJSON[rig.CLISession](copied, "info", "running", "--json").State
		if state != "asleep" || vmm.Exited() {
			today.T.Errorf("the copy is %s, and the original's VM has exited: %v", state, vmm.Exited())
		}
	})
	step("all is listed as it was", func(_, today installation) { wantKept(today.T, listed, today.listings()) })
	step("the running VM is adopted", func(release, today installation) {
		today.wantResumed("running", processes["running"])
		release.wantWorking("running") // as an older client of today's daemon
		if vmm.Exited() {
			today.T.Error("the release's VMM has exited")
		}
		today.sh("waxvm pause running")
		today.wantProcesses("running", processes["running"])
		today.wantCleanSleep("running")
	})
	step("the paused session resumes", func(_, today installation) {
		today.wantResumed("paused", processes["paused"])
		today.sh("waxvm sleep paused")
	})
	step("the snapshot with memory resumes", func(_, today installation) {
		today.sh("waxvm create from-warm --from warm --with-secrets")
		today.wantResumed("from-warm", processes["paused"])
		today.sh("waxvm rm from-warm")
	})
	step("an older init refuses what it lacks, until it has slept", func(_, today installation) {
		today.sh(`
			refused() { ! "$@" 2>error && grep -q 'older waxvm.*sleep' error; }
			waxvm create old-init --from warm
			refused waxvm interrupt old-init turn
			refused waxvm exec old-init --service web --restart -- sleep 1000
			refused waxvm update old-init --image tool --keep /root
			waxvm update old-init -u agent
			refused waxvm exec old-init -- whoami
			waxvm sleep old-init
			expect agent waxvm exec old-init -- whoami
			waxvm interrupt old-init turn
			waxvm rm old-init`)
	})
	for name, script := range map[string]string{
		"sleeping":  "",
		"from-cold": "waxvm create from-cold --from cold --with-secrets",
		"imported":  "waxvm import imported sleeping.export; waxvm update imported --secret name=TOKEN,host=api.example.com,from-file=token",
	} {
		step(name+" boots", func(_, today installation) {
			today.sh(script)
			today.wantPopulated(name)
			today.sh("waxvm sleep $1", name)
		})
	}
	step("an older init runs on, and its disk then gets checkpoints", func(_, today installation) {
		today.sh(`
			waxvm create converted --from warm --with-secrets
			waxvm update converted --checkpoints 3 --disk 512M
			waxvm fork converted converted-copy --with-memory`)
		today.wantProcesses("converted", processes["paused"])
		today.wantProcesses("converted-copy", processes["paused"])
		today.sh("waxvm rm converted-copy; waxvm sleep converted")
		today.wantCheckpoints("converted")
		today.sh("waxvm sleep converted; waxvm export converted converted.export")
	})
	step("the release's snapshot is restored", func(_, today installation) {
		today.sh("waxvm exec sleeping --id gone -- rm /root/file; waxvm restore sleeping cold")
		today.wantPopulated("sleeping")
		today.sh("waxvm sleep sleeping")
	})
	today.sh("waxvm snapshot rm cold warm")
	c.StopDaemon(unix.SIGTERM)
	step("the release refuses a session that has checkpoints", func(release, _ installation) {
		release.sh(`
			refused() { ! "$@" 2>error && grep -q 'has format 3.*upgrade waxvm' error; }
			refused waxvm exec converted -- true
			grep -q sessions/converted error
			refused waxvm import newer converted.export
			expect written waxvm exec sleeping -- cat /root/file
			waxvm rm converted`)
	})
}

// writeState fills the state directory. It returns the processes of the sessions that keep their memory.
func (in installation) writeState() (processes map[string]string) {
	in.sh("mkdir tree; echo tool >tree/file; waxvm image build tool ./tree")
	in.populate("sleeping")
	in.sh("waxvm sleep sleeping; waxvm snapshot create sleeping cold; waxvm export sleeping sleeping.export")
	processes = map[string]string{}
	for _, name := range []string{"paused", "running"} {
		in.populate(name)
		in.sh(`waxvm exec $1 -d -i --id reader -- sh -c 'read -r line; echo "$line"
			curl -sS -H "Authorization: Bearer $TOKEN" https://api.example.com/'`, name)
		processes[name] = in.processes(name)
	}
	in.sh("waxvm snapshot create paused warm --with-memory; waxvm pause paused")
	return processes
}

// populate makes a session with one of everything that waxvm stores. It needs the image "tool".
func (in installation) populate(name string) {
	in.T.Helper()
	in.sh(`
		waxvm create $1 --memory 256M --disk 256M --idle never --label kept=yes --tools tool:/opt/tool \
			--allow api.example.com --secret name=TOKEN,host=api.example.com,from-file=token $UPSTREAM \
			--harness /bin/sh --harness-arg -c --harness-arg "$2" --harness-arg harness
		waxvm exec $1 --id once -- sh -c 'echo once >>/root/log; echo first; echo second'
		waxvm exec $1 --id failed -- sh -c 'echo sorry >&2; exit 3' || (($? == 3))
		waxvm exec $1 --shell main -- 'cd /srv; export KEPT=kept'
		waxvm exec $1 --service idler -- sleep 1000000
		waxvm send $1 --id turn hello
		echo written | waxvm cp - $1:/root/file`, name, rig.EchoHarness)
}

// writeStateFixture writes what TestStoredStateStillOpens reads. Its export is of a session that has never booted.
func (in installation) writeStateFixture(path string) {
	path, err := filepath.Abs(path)
	rig.Must(in.T, err)
	in.sh(`
		waxvm create unused --image tool --disk 256M --label kept=yes --secret name=TOKEN,host=api.example.com,from-file=token
		cd "$WAXVM_DIR"
		waxvm export unused unused.export
		tar --owner 0 --group 0 --exclude '*.log' -cS sessions/sleeping snapshots/cold unused.export \
			images/name-tool "images/$(readlink images/name-tool)" | xz -9 >"$1"`, path)
}

// processes identifies a guest's boot, and its service's process by pid and start time.
func (in installation) processes(name string) string {
	in.T.Helper()
	return in.sh(`waxvm exec $1 -- sh -ec 'cat /proc/sys/kernel/random/boot_id; pid=$(pgrep -x sleep); cut -d" " -f1,22 /proc/$pid/stat'`, name)
}

func (in installation) wantProcesses(name, want string) {
	in.T.Helper()
	if got := in.processes(name); got != want {
		in.T.Fatalf("%s has the boot and the process %q, want still %q\n%s", name, got, want, in.sh("waxvm info $1", name))
	}
}

// wantResumed checks a guest that the release booted. Its call "reader" is still waiting for input, and holds the boot's first token.
func (in installation) wantResumed(name, processes string) {
	in.T.Helper()
	in.wantProcesses(name, processes)
	in.sh(`echo late | expect $'late\ntrue' waxvm attach $1 reader -i`, name)
	in.wantPopulated(name)
	in.wantWorking(name)
}

// wantWorking checks that a guest can do new work of each kind.
func (in installation) wantWorking(name string) {
	in.T.Helper()
	in.sh(`
		id=$(basename "$(mktemp -d)")
		mkdir -p $id/up/inner && seq 100000 >$id/up/inner/file && ln -s inner $id/up/link
		for try in first again; do
			expect "$(seq 100000 | cksum)" waxvm exec $1 -i --id $id -- sh -c "mkdir /tmp/$id && cksum" <$id/up/inner/file
		done
		expect '/tmp set' waxvm exec $1 --shell $(tr A-Z a-z <<<$id) -e ONCE=set -- 'cd /tmp; echo $PWD $ONCE'
		waxvm exec $1 --timeout 1s -- tail -f /dev/null || (($? == 124))
		waxvm exec $1 -d --id $id-killed -- tail -f /dev/null
		waxvm kill $1 $id-killed
		[[ $(waxvm send $1 news) == *news* ]]

		waxvm cp ./$id/up $1:/tmp/$id
		waxvm cp $1:/tmp/$id/up ./$id/down
		diff -r --no-dereference $id/up $id/down >&2
		echo replaced | waxvm cp - $1:/tmp/$id/up/inner/file
		expect replaced waxvm cp $1:/tmp/$id/up/inner/file -`, name)
}

// wantCleanSleep checks that a sleep is orderly, and that the next boot finds everything.
func (in installation) wantCleanSleep(name string) {
	in.T.Helper()
	in.sh("waxvm sleep $1", name)
	rig.WantCleanDisk(in.T, rig.SessionPath(in.Dir, name, "disk.img"))
	in.wantPopulated(name)
}

// listings returns each field of the JSON listings, with its value. Usage keeps growing, so its fields have only their types.
func (in installation) listings() map[string]string {
	fields := map[string]string{}
	var add func(path string, value any)
	add = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, inner := range value {
				add(path+"."+name, inner)
			}
		case []any:
			for i, inner := range value {
				add(fmt.Sprintf("%s[%d]", path, i), inner)
			}
		default:
			fields[path] = fmt.Sprint(value)
			if strings.Contains(path, ".usage.") {
				fields[path] = fmt.Sprintf("a %T", value)
			}
		}
	}
	for _, command := range []string{"ls", "snapshot ls", "image ls", "calls running"} {
		var listing any
		rig.Must(in.T, json.Unmarshal([]byte(in.sh("waxvm $1 --json", command)), &listing))
		add("waxvm "+command+" --json: ", listing)
	}
	return fields
}
