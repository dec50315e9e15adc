//go:build linux

package calls

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// The kernel must run ordinary software, not merely boot.
func TestOrdinarySoftware(t *testing.T) {
	for _, c := range []struct{ name, script, want string }{
		{"python multiprocessing", `python3 -c '
from multiprocessing import Pool, shared_memory
with Pool(2) as pool: print(sum(pool.map(abs, range(-5, 5))))
shared_memory.SharedMemory(create=True, size=8).unlink()'`, "25\n"},
		{"node", `node -e '
const server = require("net").createServer(c => c.end("over ipv6")).listen(0, "::1", () =>
	require("net").connect(server.address().port, "::1").on("data", d => { console.log(String(d)); server.close() }))'`, "over ipv6\n"},
		{"git", `cd "$(mktemp -d)" && git init -q a && echo x >a/f && git -C a add f &&
git -C a -c user.name=test -c user.email=test@localhost commit -qm first && git clone -q a b && git -C b log --format=%s`, "first\n"},
		{"gdb", `gdb -nx -batch -ex 'catch syscall exit_group' -ex run /bin/true 2>&1 | grep -c 'call to syscall exit_group'`, "1\n"},
	} {
		t.Run(c.name, func(t *testing.T) { rig.WantOutput(t, rig.SharedSession(t), c.script, c.want) })
	}
}

// The interval that the guest measures must lie between the shortest and the longest that the host's timestamps allow.
func TestGuestClockKeepsPace(t *testing.T) {
	t.Parallel()
	read := func() (before time.Time, uptime float64, after time.Time) {
		before = time.Now()
		_, err := fmt.Sscan(rig.Output(t, rig.SharedSession(t).Command(rig.Context(t), "cat", "/proc/uptime")), &uptime)
		rig.Must(t, err)
		return before, uptime, time.Now()
	}
	earliest, first, began := read()
	time.Sleep(2 * time.Second) // the interval to measure
	ended, last, latest := read()
	if counted := last - first; counted < 0.95*ended.Sub(began).Seconds() || counted > 1.05*latest.Sub(earliest).Seconds() {
		t.Errorf("the guest counted %.2fs, and the host %v to %v", counted, ended.Sub(began), latest.Sub(earliest))
	}
}

// With no rules, a guest's network leads nowhere, and a call's result names the hosts that were refused.
func TestEgressIsDeniedByDefault(t *testing.T) {
	s := rig.SharedSession(t)
	name := rig.Slug(t) + ".example"
	r := rig.Try(t, rig.Script(t, s, "curl -s https://"+name+"; echo $?; curl -s http://203.0.113.9; echo $?; hostname -I"))
	if r.Stdout != "6\n7\n192.0.2.2 \n" || len(r.EgressDenied) != 1 || r.EgressDenied[0] != name {
		t.Errorf("got %q, and the refusals %q", r.Stdout, r.EgressDenied)
	}
	if r := rig.Try(t, rig.Script(t, s, "true")); len(r.EgressDenied) > 0 {
		t.Errorf("the next call was refused %q", r.EgressDenied)
	}
}

// The test runs waxvm-init and waxvm-tenant inside a guest, where they can do no harm if they fail to refuse.
func TestGuestProgramsRefuseOrdinaryUse(t *testing.T) {
	s := rig.SharedSession(t)
	for _, name := range []string{"waxvm-init", "waxvm-tenant"} {
		program, err := os.Open(filepath.Join(rig.BinDir, "obj", name))
		rig.Must(t, err)
		defer program.Close()
		upload := rig.Script(t, s, "cat >/tmp/"+name+" && chmod 755 /tmp/"+name)
		upload.Stdin = program
		rig.Output(t, upload)
	}
	for text, want := range map[string]string{
		"/tmp/waxvm-init":                                        "not PID 1 of a waxvm guest",
		"waxvm=guest /tmp/waxvm-init":                            "not PID 1 of a waxvm guest",
		"unshare -pf /tmp/waxvm-init":                            "not PID 1 of a waxvm guest",
		"/tmp/waxvm-tenant":                                      "only waxvm-init starts",
		`bash -c 'exec -a waxvm-spawner /tmp/waxvm-tenant 3>&2'`: "not started non-dumpable",
	} {
		if r := rig.Try(t, rig.Script(t, s, text)); r.ExitCode <= 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: %v, %q, want it to say %q", text, r.Result, r.Stderr, want)
		}
	}
}
