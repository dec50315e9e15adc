//go:build linux

// Package nodes runs a fleet on one machine: several `waxvm serve --fleet` with one directory for their volume.
// The caller must have no network but loopback, on which each node gets an address of its own.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/kube"
)

// Options describe a node.
type Options struct {
	Root    string // the checkout, which has bin/waxvm and bin/assets
	Cluster *kube.Cluster
	Volume  string
	Dir     string   // the node's own, which must be short enough for a socket; its last element is the node's name
	Flags   []string // more flags for serve
	// CanBeCut puts proxies between the node and both Kubernetes and the other nodes. See [Node.Cut].
	CanBeCut bool
}

// A Node is a place in which one daemon after another runs, always at the same addresses.
type Node struct {
	*host.Host // the operator's client, on the socket; it is set by the first Start
	Options
	Name       string
	URL        string // for clients with keys; its CA is tls/ca.pem on the volume
	MonitorURL string // has /metrics and the probes
	// PeerAddress is where the daemon listens for the other nodes.
	PeerAddress string

	advertised string
	link       *link
	daemon     *exec.Cmd
	exited     chan struct{}
}

var lastAddress atomic.Int32

// New prepares a node, and starts nothing. The caller must Close it.
func New(options Options) (_ *Node, err error) {
	number := lastAddress.Add(1)
	ip := net.IPv4(127, 1, byte(number/250), byte(1+number%250)).String()
	n := &Node{
		Options: options, Name: filepath.Base(options.Dir), link: newLink(),
		URL: "https://" + ip + ":7443", MonitorURL: "http://" + ip + ":9464", PeerAddress: ip + ":7444", advertised: ip + ":7444",
	}
	apiServer := options.Cluster.Address
	if options.CanBeCut {
		n.advertised, apiServer = ip+":7445", fmt.Sprint("127.0.0.1:", 6000+number) // the server's certificate is for that address
		err = errors.Join(n.link.proxy(n.advertised, n.PeerAddress), n.link.proxy(apiServer, options.Cluster.Address))
	}
	return n, errors.Join(err, os.MkdirAll(n.Dir, 0o700), options.Cluster.WriteKubeconfig(n.Dir+".kubeconfig", apiServer))
}

// Command returns a waxvm command with the node's environment.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(n.Root, "bin/waxvm"), args...)
	cmd.Env = append(os.Environ(), "WAXVM_DIR="+n.Dir, "WAXVM_ASSETS="+filepath.Join(n.Root, "bin/assets"), "KUBECONFIG="+n.Dir+".kubeconfig")
	return cmd
}

// ServeArgs returns the arguments with which Start runs waxvm.
func (n *Node) ServeArgs() []string {
	return append([]string{
		"serve", "--fleet", "--volume", n.Volume, "--node", n.Name, "--peer-listen", n.PeerAddress, "--peer-address", n.advertised,
		"--listen", n.URL, "--metrics", n.MonitorURL[len("http://"):],
	}, n.Flags...)
}

// Start starts a daemon, and returns once that is ready. The context limits only the wait.
func (n *Node) Start(ctx context.Context) error {
	log, err := os.OpenFile(n.Dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	daemon, exited := n.Command(context.WithoutCancel(ctx), n.ServeArgs()...), make(chan struct{})
	daemon.Stdout, daemon.Stderr = log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true} // Linux hangs up on an orphaned group that has a stopped member
	if err := daemon.Start(); err != nil {
		return err
	}
	n.daemon, n.exited = daemon, exited
	go func() {
		defer close(exited)
		_ = daemon.Wait() // its ProcessState says how it ended
	}()
	for !n.IsReady(ctx) {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-exited:
			return fmt.Errorf("node %s ended with %v:\n%s", n.Name, daemon.ProcessState, n.Log())
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if n.Host == nil {
		n.Host, err = host.Connect(filepath.Join(n.Dir, "waxvm.sock"))
	}
	return err
}

// IsReady asks the node's readiness probe.
func (n *Node) IsReady(ctx context.Context) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, n.MonitorURL+"/readyz", nil) // the URL is valid
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Log returns all that the node's daemons have printed.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.Dir + ".log")
	return string(text)
}

// Signal signals the daemon alone, if it is running.
func (n *Node) Signal(signal syscall.Signal) { _ = n.daemon.Process.Signal(signal) }

// Exited returns a channel that is closed once the latest daemon has exited.
func (n *Node) Exited() <-chan struct{} { return n.exited }

// Terminate does what the kubelet does to a pod, and returns an error unless the daemon exits cleanly.
func (n *Node) Terminate(ctx context.Context) error {
	n.Signal(syscall.SIGTERM)
	select {
	case <-n.exited:
	case <-ctx.Done():
		return fmt.Errorf("node %s is still draining: %w", n.Name, ctx.Err())
	}
	if state := n.daemon.ProcessState; !state.Success() {
		return fmt.Errorf("node %s ended with %v", n.Name, state)
	}
	return nil
}

// Cut holds back all that passes between the node and Kubernetes, and on the connections that other nodes make to it.
// The node can still reach the volume, and the other nodes. It needs CanBeCut.
func (n *Node) Cut() (mend func()) { return n.link.cut() }

// Close kills the daemon, whose VMs end with it.
func (n *Node) Close() (err error) {
	if n.Host != nil {
		err = n.Host.Close()
	}
	if n.daemon != nil {
		n.Signal(syscall.SIGKILL)
		<-n.exited
	}
	n.link.close()
	return err
}
