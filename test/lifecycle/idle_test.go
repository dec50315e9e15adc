//go:build linux

package lifecycle

import (
	"io"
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

// Only the guest knows which of its processes count as use.
func TestWhatKeepsASessionAwake(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	ctx, s := rig.Context(t), rig.NewSession(t, rig.SharedDaemon(t), host.Spec{IdleTimeout: -1})
	service := s.Command(ctx, "python3", "-Suc", `import socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening")
server.accept()[0].recv(1)`)
	service.Service = "server"
	rig.WantNext(t, rig.StartReading(t, service), "listening")
	rig.Must(t, service.Detach())
	rig.Output(t, rig.Script(t, s, "sleep 600 &"))
	conn, err := s.DialContext(ctx, "tcp", "localhost:8000")
	rig.Must(t, err)
	defer conn.Close()

	// The detached call outlasts the timeout, and a sleep would interrupt it.
	detached := rig.ScriptWithID(t, s, "sleep 4")
	rig.Must(t, detached.Detach())
	rig.SetIdleTimeout(t, s, timeout)
	if result := rig.FollowAll(t, s, detached.ID, 0)[0].Result; !result.Success() {
		t.Errorf("the detached call ended with %v, want it to finish", result)
	}

	// The session sleeps although it still has a service, a background process and an idle connection.
	rig.AwaitAsleep(t, s)
	if n, _ := io.Copy(io.Discard, conn); n != 0 {
		t.Errorf("the connection had %d bytes", n)
	}
	rig.WantState(t, s, host.Asleep)
}
