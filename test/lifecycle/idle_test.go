//go:build linux

package lifecycle

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSessionIdlesOutAndCarriesOn(t *testing.T) {
	t.Parallel()
	process := startHostProcess(t)
	s := rig.Create(t, process.connect(), "chat", host.Spec{IdleTimeout: -1})
	rig.Output(t, rig.Script(t, s, `set -e; cd /tmp; mkdir -p hello/DEBIAN hello/usr/bin
		printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: greets\n' >hello/DEBIAN/control
		printf '#!/bin/sh\necho hello\n' >hello/usr/bin/hello; chmod +x hello/usr/bin/hello
		dpkg-deb -Znone -b hello; dpkg -i hello.deb; rm -r hello hello.deb; mkfifo /root/service`))
	rig.Output(t, rig.ShellScript(t, s, "cd /usr/share; export COLOR=teal"))
	service := rig.Script(t, s, "while :; do echo serving >/root/service; sleep 600; done")
	service.Service = "server"
	rig.Must(t, service.Detach())
	rig.WantOutput(t, s, "cat /root/service; seq 1 1000 >/root/f", "serving\n")

	rig.SetIdleTimeout(t, s, time.Second)
	rig.AwaitAsleep(t, s)
	rig.WantNoProcessIn(t, process.dir)

	got := rig.Output(t, rig.ShellScript(t, s, `hello; dpkg-query -Wf '${db:Status-Status}\n' hello; cksum </root/f; echo $PWD $COLOR; cat /root/service`))
	if want := "hello\ninstalled\n" + seqChecksum + "/usr/share teal\nserving\n"; got != want {
		t.Errorf("after sleep: %q, want %q", got, want)
	}
}

func TestWhatKeepsASessionAwake(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{IdleTimeout: -1})
	service := s.Command(ctx, "python3", "-uc", `import socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening")
client = server.accept()[0]
while data := client.recv(1): client.send(data)`)
	service.Service = "echo"
	rig.WantNext(t, rig.StartReading(t, service), "listening")
	rig.Must(t, service.Detach())
	rig.Output(t, rig.Script(t, s, "sleep 600 &"))

	// Each kind of use in turn is the only use for longer than the timeout. A sleep would interrupt it.
	silent := rig.Script(t, s, "sleep 6; echo ok; cat")
	stdin := rig.StdinPipe(t, silent)
	stdout := rig.StartReading(t, silent)
	rig.SetIdleTimeout(t, s, timeout)
	rig.WantNext(t, stdout, "ok\n")

	detached := rig.ScriptWithID(t, s, "sleep 600")
	rig.Must(t, errors.Join(detached.Detach(), stdin.Close(), silent.Wait()))
	time.Sleep(2 * timeout)
	rig.SetIdleTimeout(t, s, -1)
	rig.Must(t, s.Kill(ctx, detached.ID))
	if events := rig.FollowAll(t, s, detached.ID, 0); events[0].Result.Outcome != host.Signaled {
		t.Errorf("the detached call ended with %v, want it to run until killed", events[0].Result)
	}

	// On a busy machine one echo can outlast the timeout, and then a sleep would be right.
	conn, steady := trickle(t, s, timeout)
	for longer := 2 * timeout; !steady; longer *= 2 {
		rig.SetIdleTimeout(t, s, -1)
		rig.Sleep(t, s)
		conn, steady = trickle(t, s, longer)
	}

	// The session sleeps although it still has a service, a background process and an idle connection.
	rig.AwaitAsleep(t, s)
	if n, _ := io.Copy(io.Discard, conn); n != 0 {
		t.Errorf("the connection had %d more bytes", n)
	}
	if state := rig.Info(t, s).State; state != host.Asleep {
		t.Errorf("after its connection broke, the session is %s", state)
	}
}

// trickle sets an idle timeout, and then sends single bytes through port 8000 for twice that long.
// If a gap between two bytes reaches the timeout, it stops and reports that it was not steady.
func trickle(t *testing.T, s *host.Session, timeout time.Duration) (conn net.Conn, steady bool) {
	var err error
	rig.PollUntil(t, "the service listens", func() bool {
		conn, err = s.DialContext(rig.Context(t), "tcp", "localhost:8000")
		return err == nil
	})
	t.Cleanup(func() { conn.Close() })
	began := time.Now()
	last := began
	for time.Since(began) < 2*timeout {
		sent := time.Now()
		fmt.Fprint(conn, "x")
		_, err = conn.Read(make([]byte, 1))
		if time.Since(last) >= timeout {
			return conn, false
		}
		rig.Must(t, err)
		if last.Equal(began) {
			rig.SetIdleTimeout(t, s, timeout)
		}
		last = sent
		time.Sleep(timeout / 20)
	}
	return conn, true
}

func TestUseRacesWithReclaim(t *testing.T) {
	t.Parallel()
	raceWithIdleTimeout(t, rig.UnlessShort(8, 2), 300*time.Millisecond)
}

// raceWithIdleTimeout makes calls at intervals that are within 100 ms of the idle timeout.
// On a slow machine the same side may win every round. It then widens the spread until both sides have won.
func raceWithIdleTimeout(t *testing.T, rounds int, timeout time.Duration) {
	direct := rig.NewSession(t, rig.SharedHost(t), host.Spec{IdleTimeout: timeout})
	sessions := []*host.Session{direct, rig.Session(t, rig.SharedDaemon(t), direct.Name())}
	random, spread := rand.New(rand.NewPCG(1, 0)), 100*time.Millisecond
	lastBoot := rig.Output(t, rig.Script(t, direct, "cat /proc/sys/kernel/random/boot_id"))
	var slept, used int
	for slept+used < rounds || slept == 0 || used == 0 {
		if slept+used >= rounds {
			spread += spread / 4
		}
		if spread > time.Minute {
			t.Fatalf("no race: the session slept first %d times, and was used first %d times", slept, used)
		}
		time.Sleep(timeout - spread + time.Duration(random.Int64N(int64(2*spread))))
		cmd := rig.Script(t, sessions[random.IntN(2)], "echo x >>/root/n; cat /proc/sys/kernel/random/boot_id")
		if random.IntN(2) == 0 {
			cmd.ID = fmt.Sprint(slept + used)
		}
		if boot := rig.Output(t, cmd); boot == lastBoot {
			used++
		} else {
			slept, lastBoot = slept+1, boot
		}
	}
	t.Logf("the session slept first %d times, and was used first %d times", slept, used)
	rig.WantOutput(t, direct, "wc -l </root/n", fmt.Sprintln(slept+used))
}
