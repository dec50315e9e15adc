//go:build linux

package seal

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

//go:embed testdata/hungfuse.py
var hungFUSE string

// A disaster is the worst that a tenant can do in one of the ways that point 5 of docs/security.md lists.
type disaster struct {
	name           string
	script         string // a bash script that does the harm, and fails if it can't
	marker         string // what the script prints once the harm is under way, if it never finishes
	exhausts       string // the resource that a new call may then report as exhausted
	endsWithCall   bool   // killing the call ends the harm, so the script runs again before the sleep
	needsInertInit bool   // the script attacks PID 1, and an image's own init would obey it
	needsExt4      bool   // the script uses up inodes, of which btrfs has no fixed number
	during         func(*testing.T, *host.Session)
	repair         string // a script that undoes the harm in the next boot
}

var disasters = []disaster{
	{name: "kill -9 -1", script: `sleep 1000 & kill -9 -1; wait $! || (($? == 137))`},
	{name: "signals to PID 1 and helpers", needsInertInit: true, script: `
		sleep 1000 & prlimit -p $! --nofile=0:0; kill -SEGV $!; wait $! || (($? == 139))
		born=$(cut -d' ' -f22 /proc/1/stat)
		for signal in {1..64}; do for thread in /proc/1/task/*; do kill -n $signal ${thread##*/}; done; done
		prlimit -p 1 --{as,core,cpu,data,fsize,locks,memlock,msgqueue,nofile,nproc,rss,rttime,sigpending,stack}=0:0
		[[ $(cut -d' ' -f3,22 /proc/1/stat) == "S $born" ]]`,
		during: checkSignaledHelpers},
	{name: "SIGSTOP loop to starting calls", endsWithCall: true, script: signalNamed + `
		while :; do signal_named waxvm-launcher STOP; done &`},
	{name: "reboot", needsInertInit: true, script: `
		reboot='import ctypes; exit(ctypes.CDLL(None).reboot(0x1234567) and 7)'
		unshare -Urpf python3 -c "$reboot" || (($? == 129)) # its own PID namespace does restart
		python3 -c "$reboot" || (($? == 7))`},
	{name: "fork bomb", endsWithCall: true, exhausts: "processes", marker: "fork: retry", script: `
		bomb() { bomb | bomb & }; bomb; exec sleep 1000`},
	// These children fill the memory before they run out of PIDs. Each is so small that killing it frees little.
	{name: "heavy fork bomb", endsWithCall: true, exhausts: "memory", marker: "forking", script: `
		echo forking; exec perl -e 'while (1) { $own .= "x" x 1e6 if defined($pid = fork) && !$pid; system "true" }'`},
	{name: "memory hog", endsWithCall: true, exhausts: "memory", script: `
		tail /dev/zero || (($? == 137))
		while :; do tail /dev/zero || :; done &`},
	{name: "tmpfs fills memory", exhausts: "memory", marker: "filling", script: `
		mount -t tmpfs -o size=1g none /mnt; echo filling; exec cat /dev/zero >/mnt/fill`,
		during: func(t *testing.T, s *host.Session) {
			r := rig.Try(t, rig.Script(t, s, "exec cat /dev/zero >/mnt/more"))
			if r.Outcome != host.OutOfMemory && r.StartFailure != host.OutOfResources {
				t.Errorf("filling a tmpfs: %v, want it to run out of memory", r.Result)
			}
		}},
	{name: "full disk", script: `
		mkdir /fill; fallocate -l 1G /fill/most || :
		(cat /dev/zero >/fill/rest) 2>&1 | grep -q 'No space'`,
		repair: "rm -r /fill"},
	{name: "full inodes", needsExt4: true, script: `
		mkdir /fill; cd /fill
		seq 1000000 | xargs sh -c 'touch "$@" 2>/dev/null || exit 255' sh || :
		(($(stat -fc %d /) == 0))`,
		repair: "rm -r /fill"},
	{name: "hung FUSE", endsWithCall: true, script: `umount -l /mnt || :; exec python3 -c "$HUNG_FUSE"`, during: checkHungPaths},
	{name: "umount /proc", script: `umount -l /dev /sys /proc; [[ ! -e /proc/self ]]`},
	{name: "rm -rf /bin", script: `cp /bin/{sh,sleep} /usr/local/bin; rm -rf /bin /usr/bin; hash -r`},
}

func TestSealOutlastsDisasters(t *testing.T) {
	t.Parallel()
	checkDisasters(t, host.Spec{})
}

func checkDisasters(t *testing.T, spec host.Spec) {
	spec.Image, spec.Memory, spec.Disk = "tools", 192<<20, 256<<20
	if spec.Checkpoints > 0 {
		spec.Disk *= 2
	}
	s := rig.NewSession(t, rig.SharedHost(t), spec)
	for _, d := range disasters {
		if (spec.Init == "" || !d.needsInertInit) && (spec.Checkpoints == 0 || !d.needsExt4) {
			t.Run(d.name, func(t *testing.T) { checkDisaster(t, s, d) })
		}
	}
}

// start starts the disaster's call, and returns once the harm is under way.
func (d disaster) start(t *testing.T, s *host.Session) *host.Cmd {
	cmd := s.Command(rig.Context(t), "bash", "-ec", d.script+"\necho struck; exec sleep 1000")
	cmd.Env = []string{"HUNG_FUSE=" + hungFUSE}
	startUntil(t, cmd, cmp.Or(d.marker, "struck"))
	return cmd
}

func checkDisaster(t *testing.T, s *host.Session, d disaster) {
	note := rig.Script(t, s, `echo "$NOTE" >/note`)
	note.Env = []string{"NOTE=" + d.name}
	rig.Output(t, note)
	vm := rig.VM(t, s)

	culprit := d.start(t, s)
	if d.during != nil {
		d.during(t, s)
	}
	next := s.Command(rig.Context(t), "sleep", "1000")
	if err := next.Start(); err == nil {
		rig.KillCall(t, next)
	} else if d.exhausts == "" || !errors.Is(err, host.ErrExhausted) || !strings.Contains(err.Error(), d.exhausts) {
		t.Errorf("a new call: %v", err)
	}
	rig.KillCall(t, culprit)
	rig.WantSameVM(t, s, vm)

	if d.endsWithCall {
		rig.WantOutput(t, s, "echo well", "well\n")
		culprit = d.start(t, s)
		defer func() { _ = culprit.Wait() }()
	}
	rig.Sleep(t, s)
	rig.WantOutput(t, s, d.repair+"\n"+`read -r note </note && echo "$note" && : >/note`, d.name+"\n")
}

// signalNamed defines a shell function that waits for a process with a name, and signals it.
const signalNamed = `signal_named() {
	while :; do
		for process in /proc/[0-9]*; do
			read -rd '' name <$process/cmdline && [[ $name == $1 ]] && kill -$2 ${process##*/} && return
		done
	done 2>/dev/null
}`

// checkSignaledHelpers sends each of several signals to a file helper. Files must still work afterwards.
func checkSignaledHelpers(t *testing.T, s *host.Session) {
	for _, signal := range []string{"HUP", "QUIT", "KILL", "SEGV", "PIPE", "TERM", "TSTP", "CONT"} {
		release := holdHelper(t, s)
		rig.Output(t, s.Command(rig.Context(t), "bash", "-c", signalNamed+"; signal_named waxvm-helper "+signal))
		rig.Must(t, rig.ErrOf(s.ReadDir(rig.Context(t), "/")))
		release()
	}
}

// checkHungPaths starts calls that block on /mnt. Even SIGKILL can't end them until the FUSE server answers.
func checkHungPaths(t *testing.T, s *host.Session) {
	inDir, asProgram := s.Command(rig.Context(t), "true"), s.Command(rig.Context(t), "/mnt/program")
	inDir.Dir = "/mnt/dir"
	for _, cmd := range []*host.Cmd{inDir, asProgram} {
		cmd.Timeout = 500 * time.Millisecond
		if r := rig.Try(t, cmd); r.Outcome != host.TimedOut {
			t.Errorf("%q in %q: %v, want a timeout", cmd.Args, cmd.Dir, r.Result)
		}
	}
}

// startUntil starts a call, and returns the first line of its output that contains marker. The rest is discarded.
func startUntil(t *testing.T, cmd *host.Cmd, marker string) string {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	rig.Must(t, err)
	cmd.Stderr = cmd.Stdout
	rig.Must(t, cmd.Start())
	var seen string
	lines := bufio.NewReader(pipe)
	for {
		line, err := lines.ReadString('\n')
		if strings.Contains(line, marker) {
			go func() { _, _ = io.Copy(io.Discard, lines) }()
			return line
		}
		seen += line
		if err != nil {
			t.Fatalf("%.200q ended (%v) without printing %q: %.2000s", cmd.Args, cmd.Wait(), marker, seen)
		}
	}
}

func TestFileHungFUSE(t *testing.T) {
	s, ctx := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools"}), rig.Context(t)
	server := s.Command(ctx, "python3", "-c", hungFUSE)
	startUntil(t, server, "struck")
	defer func() { _ = errors.Join(server.Kill(), server.Wait()) }()
	rig.Must(t, rig.ErrOf(s.ReadDir(ctx, "/")))
	soon, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if err := s.WriteFile(soon, "/mnt/f", nil, 0o644); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a write to the hung mount gave %v, want context.DeadlineExceeded", err)
	}
	rig.Must(t, s.WriteFile(ctx, "/f", []byte("well"), 0o644))
	rig.WantGuestFile(t, s, "/f", "well")
}

// The launcher itself looks for a shell's login files, so this call blocks before it has a process.
func TestHungProfileStallsNoOtherCall(t *testing.T) {
	s, ctx := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools"}), rig.Context(t)
	server := s.Command(ctx, "python3", "-c", "import os; os.symlink('/mnt/profile', '/etc/profile.d/hung.sh')\n"+
		strings.Replace(hungFUSE, "while True:", "os.read(fuse, 1 << 20); print('asked', flush=True)\nwhile True:", 1))
	output := rig.StartReading(t, server)
	rig.WantNext(t, output, "struck\n")
	stuck := rig.ShellScript(t, s, "true")
	stuck.ID = "stuck"
	ended := make(chan error)
	go func() { ended <- stuck.Run() }()
	rig.WantNext(t, output, "asked\n")
	rig.WantOutput(t, s, "echo well", "well\n")
	rig.Must(t, s.Kill(ctx, stuck.ID))
	if err := <-ended; stuck.Result == nil || stuck.Result.Outcome != host.Signaled {
		t.Errorf("the stuck call: %v, want it killed", err)
	}
	rig.KillCall(t, server)
	rig.Sleep(t, s)
}
