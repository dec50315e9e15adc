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

// A guest has the settings, devices and limits that software finds in Docker or on a Debian server.
func TestOrdinaryMachine(t *testing.T) {
	for _, c := range []struct{ name, user, script, want string }{
		{"large reservation", "", `python3 -Sc 'import mmap; print(len(mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE)) >> 30)'`, "64\n"},
		{"locale", "agent", `printf é | wc -m; perl -e 1 2>&1; printf é | sudo wc -m`, "1\n1\n"},
		{"port 80 and ping", "agent", `python3 -Sc '
from socket import *
create_server(("", 80)).close()
ping = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP)
ping.sendto(b"\x08" + bytes(7) + b"pong", ("127.0.0.1", 0))
print(ping.recv(99)[8:].decode())'`, "pong\n"},
		{"multicast", "agent", `python3 -Sc '
from socket import *
s = socket(AF_INET, SOCK_DGRAM)
s.bind(("", 5353))
s.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton("224.0.0.251") + bytes(4))
s.sendto(b"anyone", ("224.0.0.251", 5353))
print(s.recv(99).decode())'`, "anyone\n"},
		{"the root is the first mount", "", "head -n1 /proc/mounts | cut -d' ' -f2", "/\n"},
		{"one device", "", "cd $(mktemp -d); touch f; stat -c %d / /etc/issue . f | uniq | wc -l", "1\n"},
		{"datagram queue", "", "cat /proc/sys/net/unix/max_dgram_qlen", "512\n"},
		{"tun and rules", "", `unshare -n sh -ec 'ip tuntap add t0 mode tun; ip rule add iif t0 table 7; ip -d link show t0 | grep -o "tun type tun"'`, "tun type tun\n"},
		{"file capabilities", "agent", `sudo sh -ec 'cd $(mktemp -d); chmod 755 .; cp /bin/grep .
setcap cap_ipc_lock,cap_sys_nice,cap_dac_read_search,cap_mknod,cap_net_raw+ep grep
setpriv --reuid agent ./grep -c ^root: /etc/shadow'`, "1\n"},
		{"locked memory", "agent", `python3 -Sc '
import ctypes
print(ctypes.CDLL(None).mlock(ctypes.create_string_buffer(12 << 20), 12 << 20))'`, "0\n"},
		{"large IDs", "", `set -e; cd $(mktemp -d); touch f; tar cf t --owner :3000000000 --group :4294967294 f; rm f
tar xf t; stat -c %u:%g f; rm f`, "3000000000:4294967294\n"},
		{"a large user", "2000000000", "id -u", "2000000000\n"},
		{"I/O counters", "", "grep -c ^write_bytes /proc/self/io", "1\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := rig.Script(t, rig.SharedSession(t), c.script)
			cmd.User = c.user
			if got := rig.Output(t, cmd); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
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
