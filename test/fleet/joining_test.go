//go:build linux && fleet

package fleet

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/kube"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestSingleHostsDirectoryMovesIn(t *testing.T) {
	ctx, dir := rig.Context(t), rig.SeededDir(t)
	single, err := host.Open(host.Config{Dir: dir, Assets: rig.AssetsDir})
	rig.Must(t, err)
	defer single.Close()
	rig.Must(t, single.CreateProject(ctx, "p", host.Limits{Sessions: 2}))
	key, err := single.CreateKey(ctx, host.Key{Project: "p"})
	rig.Must(t, err)
	inProject, err := single.InProject(ctx, "p")
	rig.Must(t, err)
	s := rig.Create(t, inProject, "s", smallSpec)
	const script = "echo once >>/count"
	rig.Output(t, rig.ScriptAs(t, s, "first", script))
	rig.StartCounter(t, s)
	rig.WantCount(t, s, 1)
	rig.Must(t, errors.Join(s.Snapshot(ctx, "saved", host.SnapshotOptions{}), s.Pause(ctx), single.Close()))

	f := newFleet(t)
	rig.RunOnHost(t, dir, "cp -a --sparse=always . "+f.volume)
	a, b := f.addNode(), f.addNode()
	a.start()
	b.start()
	s = rig.Session(t, b.client(key), "s")
	rig.WantCount(t, s, 2)
	rig.Output(t, rig.ScriptAs(t, s, "first", script))
	rig.WantGuestFile(t, s, "/count", "once\n")
	rig.WantGuestFile(t, rig.Create(t, a.client(key), "copy", host.Spec{From: "saved"}), "/count", "once\n")
	rig.WantKind(t, rig.ErrOf(b.client(key).Create(ctx, "third", smallSpec)), host.ErrExhausted, "2 of its 2 sessions")

	onVolume := host.Config{Dir: f.volume, Assets: rig.AssetsDir}
	rig.WantKind(t, rig.ErrOf(host.Open(onVolume)), host.ErrLocked, "fleet")
	a.drain()
	b.drain()
	single, err = host.Open(onVolume)
	rig.Must(t, err)
	defer single.Close()
	inProject, err = single.InProject(ctx, "p")
	rig.Must(t, err)
	s = rig.Session(t, inProject, "s")
	rig.WantCount(t, s, 3)
	rig.Sleep(t, s)
}

func TestNodeThatIsSetUpWronglyRefusesToStart(t *testing.T) {
	f := newFleet(t)
	n := f.addNode()
	wantRefusal := func(says string, env []string, flags ...string) {
		t.Helper()
		cmd := n.Command(rig.Context(t), slices.Concat(n.ServeArgs(), flags)...)
		cmd.Env = append(cmd.Env, env...)
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), says) {
			t.Errorf("with %q %q, serve ended with %v, want it to say %q:\n%s", env, flags, err, says, output)
		}
	}
	wantRefusal("name a directory on the volume", nil, "--volume", f.dir+"/missing")
	wantRefusal("use NFS 4.2", nil, "--volume", "/proc")
	wantRefusal("overlap", nil, "--volume", f.dir)
	wantRefusal("other nodes can't reach this one", nil, "--peer-address", "0.0.0.0:7444")
	wantRefusal("a fleet needs Kubernetes", []string{"KUBECONFIG=" + os.DevNull})

	elsewhere := filepath.Join(f.dir, "elsewhere")
	rig.Must(t, os.WriteFile(elsewhere, []byte(rig.ReadText(t, n.Dir+".kubeconfig")), 0o600))
	rig.Must(t, rig.ErrOf(f.cluster.Kubectl(rig.Context(t), "--kubeconfig", elsewhere, "config", "set-context", "--current", "--namespace", "not-"+kube.Namespace)))
	wantRefusal("must be allowed to create, list, update and delete Leases", []string{"KUBECONFIG=" + elsewhere})

	rig.Must(t, rig.SeedImages(f.volume))
	single, err := host.Open(host.Config{Dir: f.volume, Assets: rig.AssetsDir})
	rig.Must(t, err)
	wantRefusal("in use by a host that is not in the fleet", nil)
	rig.Must(t, single.Close())
	n.start()
}

func TestPeersPortNeedsTheFleetsCertificate(t *testing.T) {
	f := startFleet(t, 1)
	// Every client trusts the CA of the public port, but that CA must open nothing here.
	publicCA := filepath.Join(f.volume, "tls/ca-and-key.pem")
	foreign, err := tls.LoadX509KeyPair(publicCA, publicCA)
	rig.Must(t, err)
	for _, certificate := range []tls.Certificate{{}, foreign} {
		conn, err := tls.Dial("tcp", f.nodes[0].PeerAddress, &tls.Config{
			InsecureSkipVerify:   true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
		})
		rig.Must(t, err) // in TLS 1.3, the server judges the client after this
		if _, err = conn.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("the node's answer is %v, want it to refuse the certificate", err)
		}
		conn.Close()
	}
}
