//go:build linux

package seal

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

//go:embed testdata/probes.py
var sealProbes string

// TestSeal tries points 1 to 4 of docs/security.md, and the work that the seal must allow.
func TestSeal(t *testing.T) {
	checkSeal(t, rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "tools"}))
}

func checkSeal(t *testing.T, s *host.Session) {
	t.Run("probes", func(t *testing.T) { checkSealProbes(t, s) })
	t.Run("start", func(t *testing.T) { checkStartGainsNothing(t, s) })
	t.Run("root work", func(t *testing.T) { checkRootWork(t, s) })
	t.Run("across calls", func(t *testing.T) { checkWorkAcrossCalls(t, s) })
	t.Run("terminals", func(t *testing.T) { checkInitIgnoresTenantPts(t, s) }) // this goes last, because it wrecks /dev
}

// checkSealProbes runs the probes as a call. If a container is given, that command runs them instead.
func checkSealProbes(t *testing.T, s *host.Session, container ...string) {
	defer holdHelper(t, s)()
	defer holdStartingCall(t, s)()
	spec := rig.Info(t, s).Spec
	args := slices.Concat(container, []string{"python3", "-c", sealProbes})
	for word, applies := range map[string]bool{
		"init": spec.Init != "", "containers": spec.Containers != nil, "checkpoints": spec.Checkpoints > 0, "inside": len(container) > 0,
	} {
		if applies {
			args = append(args, word)
		}
	}
	var failures map[string]string
	printed := rig.Output(t, s.Command(rig.Context(t), args[0], args[1:]...))
	if err := json.Unmarshal([]byte(printed), &failures); err != nil || len(failures) != strings.Count(sealProbes, "@probe") {
		t.Fatalf("the probes printed %q: %v", printed, err)
	}
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		t.Run(name, func(t *testing.T) {
			if failures[name] != "" {
				t.Error(failures[name])
			}
		})
	}
}

// holdHelper keeps a file helper running in the guest until release is called.
func holdHelper(t *testing.T, s *host.Session) (release func()) {
	ctx, cancel := context.WithCancel(rig.Context(t))
	rig.Must(t, rig.ErrOf(s.Watch(ctx, "/opt", host.WatchOptions{})))
	return cancel
}

// holdStartingCall has a call get stuck on a hung mount, between its fork and its exec, until release is called.
func holdStartingCall(t *testing.T, s *host.Session) (release func()) {
	server := s.Command(rig.Context(t), "python3", "-c", hungFUSE)
	startUntil(t, server, "struck")
	stuck := s.Command(rig.Context(t), "true")
	stuck.Dir = "/mnt/dir"
	ended := make(chan error)
	go func() { ended <- stuck.Run() }()
	return func() {
		rig.KillCall(t, server)
		if err := <-ended; stuck.Result == nil || stuck.Result.StartFailure != host.BadDirectory {
			t.Errorf("a call in a mount whose server has died: %v, want a bad directory", err)
		}
		rig.WantOutput(t, s, "umount -l /mnt", "")
	}
}

// checkStartGainsNothing starts calls by paths under /proc/self. Until the exec, that process runs the operator's code.
func checkStartGainsNothing(t *testing.T, s *host.Session) {
	// Descriptor 3 is the directory that ls is reading.
	rig.WantOutput(t, s, "exec ls /proc/self/fd", "0\n1\n2\n3\n")

	const identify = "stat -c %d:%i . ../../.."
	root := rig.Output(t, rig.Script(t, s, identify))
	for _, dir := range []string{"/proc/self/cwd", "/proc/self/root", "/proc/self/root/..", "/proc/thread-self/cwd/.."} {
		cmd := rig.Script(t, s, identify)
		cmd.Dir = dir
		if got := rig.Output(t, cmd); got != root {
			t.Errorf("the working directory %s is %q, want the tenant's root, %q", dir, got, root)
		}
	}
	rig.Output(t, s.Command(rig.Context(t), "/proc/self/root/bin/true"))

	dirs, programs := []string{"/proc/self/exe/.."}, []string{"/proc/self/cwd/waxvm-tenant", "/proc/self/root/init"}
	if rig.Info(t, s).Spec.Init == "" { // with an init, PID 1 is the tenant's own
		dirs, programs = append(dirs, "/proc/1/root", "/proc/1/cwd"), append(programs, "/proc/1/exe")
	}
	for fd := range 8 {
		path := fmt.Sprint("/proc/self/fd/", fd)
		dirs, programs = append(dirs, path), append(programs, path)
	}
	for _, dir := range dirs {
		cmd := s.Command(rig.Context(t), "true")
		cmd.Dir = dir
		if r := rig.Try(t, cmd); r.StartFailure != host.BadDirectory {
			t.Errorf("the working directory %s: %v, want a refusal", dir, r.Result)
		}
	}
	for _, program := range programs {
		if r := rig.Try(t, s.Command(rig.Context(t), program)); r.Outcome != host.NotStarted {
			t.Errorf("the program %s: %v, want a refusal", program, r.Result)
		}
	}

	// A call can run the launcher's own program. That program then has no socket to the init, under any name.
	if r := rig.Try(t, s.Command(rig.Context(t), "/proc/self/exe")); r.ExitCode != 2 || !strings.Contains(r.Stderr, "only waxvm-init") {
		t.Errorf("/proc/self/exe: %v, %q, want a refusal", r.Result, r.Stderr)
	}
	rig.WantOutput(t, s, "ln -s /proc/self/exe /usr/local/bin/waxvm-spawner", "")
	if r := rig.Try(t, s.Command(rig.Context(t), "waxvm-spawner")); r.Outcome != host.Exited || r.Success() {
		t.Errorf("/proc/self/exe as a spawner: %v, want it to fail", r.Result)
	}
}

func checkRootWork(t *testing.T, s *host.Session) {
	for _, c := range []struct{ name, script, want string }{
		{"apt", `mkdir -p p/DEBIAN p/usr/bin
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: root\nDescription: greets\n' >p/DEBIAN/control
printf '#!/bin/sh\nchown agent /usr/bin/greet\n' >p/DEBIAN/postinst
printf '#!/bin/sh\necho hello\n' >p/usr/bin/greet
chmod 755 . p/DEBIAN/postinst p/usr/bin/greet
dpkg-deb -Znone --build p greet.deb >&2
apt-get install -y ./greet.deb >&2
greet; stat -c %U /usr/bin/greet`, "hello\nagent\n"},
		{"sudo", `setpriv --reuid agent --regid agent --init-groups sh -c 'id -u; sudo id -u'`, "1000\n0\n"},
		{"chown", `touch f; chown 123456789:65534 f /etc/issue; stat -c %u:%g f /etc/issue`, "123456789:65534\n123456789:65534\n"},
		{"tmpfs", `mkdir m; mount -t tmpfs none m; stat -fc %T m; umount m`, "tmpfs\n"},
		{"unshare", `unshare -mnuipf --mount-proc sh -c 'hostname inner; echo $$'; unshare -Ur id -u`, "1\n0\n"},
		{"threads", `python3 -Sc '
import _thread, os, time
for _ in range(1500): _thread.start_new_thread(time.sleep, (1000,))
print(len(os.listdir("/proc/self/task")), flush=True); os._exit(0)'`, "1501\n"},
		{"strace", `sleep 1000 & strace -p $! 2>&1 | { grep -om1 attached; kill $!; }`, "attached\n"},
		{"gdb", `sleep 1000 & gdb -nx -batch -readnever -p $! -ex 'p $pc != 0' -ex kill 2>&1 | grep '^\$1'`, "$1 = 1\n"},
		// The script doesn't test with mv, which falls back on copying and would hide a refusal.
		{"rename a directory of the image", `perl -e 'rename "/usr/share/perl5", "/opt/moved" or die $!'; ls -d /opt/moved/Debconf; mv /opt/moved /usr/share/perl5`, "/opt/moved/Debconf\n"},
	} {
		t.Run(c.name, func(t *testing.T) { rig.WantOutput(t, s, `set -e; cd "$(mktemp -d)"`+"\n"+c.script, c.want) })
	}
}

func checkWorkAcrossCalls(t *testing.T, s *host.Session) {
	rig.WantOutput(t, s, `python3 -c '
import os, socket
server = socket.create_server(("", 80))
if os.fork() == 0: server.accept()[0].send(b"still here")'`, "")
	rig.WantOutput(t, s, `bash -c 'cat </dev/tcp/127.0.0.1/80'`, "still here")

	victim := rig.Script(t, s, "echo $$; exec sleep 1000")
	rig.WantOutput(t, s, "kill "+startUntil(t, victim, "\n"), "")
	if err := victim.Wait(); victim.Result == nil || victim.Result.Signal != syscall.SIGTERM {
		t.Errorf("a call that another killed: %v, want SIGTERM", err)
	}
}
