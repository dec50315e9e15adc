//go:build linux

package rig

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
)

// RemoteEnv names the variable that puts a suite in remote mode. Its value is the seed of the cuts.
//
// In remote mode, each host that the rig gives a test is a client from [host.ConnectRemote], with a key for the default project.
// The client is in another network namespace than its host, and the link between them is cut at random moments.
// To repeat one schedule of cuts, run as root:
//
//	WAXVM_TEST_REMOTE=SEED go test -exec 'unshare --net' ./test/calls
const RemoteEnv = "WAXVM_TEST_REMOTE"

// RemoteReportPrefix starts the line on which a suite in remote mode prints its RemoteReport, as JSON.
const RemoteReportPrefix = "remote mode: "

// A RemoteReport says how much of a suite went over the link.
type RemoteReport struct {
	Tests   []string // the top-level tests that were given a remote client
	Changes int      // the RPCs that this process's hosts have logged as changes made from the clients' address
	Resets  int      // the cuts that reset at least one connection
	Outages int      // the cuts that took the link down
	Held    int      // the cuts that HoldCuts prevented
}

// remote is the state of remote mode.
var remote struct {
	link        *link    // nil in the ordinary mode
	certificate []byte   // in PEM
	operators   sync.Map // from each remote client to the operator's *host.Host
	keys        sync.Map // from each state directory to its key

	mu     sync.Mutex // guards Tests and Changes
	report RemoteReport
}

// startRemoteMode sets up the link and starts to cut it, if RemoteEnv is set. The function that it returns prints the report.
func startRemoteMode() (stop func() error, _ error) {
	if os.Getenv(RemoteEnv) == "" {
		return func() error { return nil }, nil
	}
	seed, err := strconv.ParseUint(os.Getenv(RemoteEnv), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%s must be a seed: %w", RemoteEnv, err)
	}
	if remote.link, err = newLink(); err != nil {
		return nil, err
	}
	if remote.certificate, err = writeCertificate(certificateFile()); err != nil {
		return nil, err
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(WriterFunc(countChanges), nil)))
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- remote.link.cutAtRandom(ctx, seed, &remote.report) }()
	return func() error {
		cancel()
		err := <-stopped
		remote.mu.Lock()
		defer remote.mu.Unlock()
		report, _ := json.Marshal(remote.report)
		fmt.Printf("%s%s\n", RemoteReportPrefix, report)
		return errors.Join(err, remote.link.close())
	}, nil
}

// countChanges takes a line of the hosts' log. It counts the changes that clients make, and prints the lines about other things.
func countChanges(line []byte) (int, error) {
	if !bytes.Contains(line, []byte(" msg=change ")) && !bytes.Contains(line, []byte(` msg="change failed" `)) {
		return os.Stderr.Write(line)
	}
	if bytes.Contains(line, []byte(" msg=change ")) && bytes.Contains(line, []byte(" from="+clientIP+":")) {
		remote.mu.Lock()
		defer remote.mu.Unlock()
		remote.report.Changes++
	}
	return len(line), nil
}

func certificateFile() string { return filepath.Join(TempDir, "host.pem") }

// writeCertificate writes a self-signed certificate for hostIP and its key to one file. It returns the certificate.
func writeCertificate(path string) ([]byte, error) {
	public, private, _ := ed25519.GenerateKey(rand.Reader) // never fails
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(hostIP)}, NotAfter: time.Now().AddDate(0, 1, 0)}
	signed, signErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	both := slices.Concat(certificate, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	return certificate, errors.Join(signErr, keyErr, os.WriteFile(path, both, 0o600))
}

// An Endpoint is where a host serves its clients in remote mode. In the ordinary mode it is zero, and nothing is served there.
type Endpoint struct {
	Address string
	PEMFile string // has the certificate and its key
}

// NewEndpoint returns an endpoint that no other host has. Its port is below those that the kernel hands out.
func NewEndpoint() Endpoint {
	if remote.link == nil {
		return Endpoint{}
	}
	return Endpoint{fmt.Sprintf("%s:%d", hostIP, 2000+UniqueNumber()), certificateFile()}
}

// Serve serves a host at the endpoint, until the host is closed. The function that it returns waits for that.
func (e Endpoint) Serve(h *host.Host) (wait func() error, _ error) {
	if e.Address == "" {
		return func() error { return nil }, nil
	}
	certificate, err := tls.LoadX509KeyPair(e.PEMFile, e.PEMFile)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", e.Address, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2"}})
	if err != nil {
		return nil, err
	}
	served := make(chan error, 1)
	go func() { served <- h.ServeNetwork(context.Background(), listener) }()
	return func() error { return <-served }, nil
}

// Flags returns the flags that make `waxvm serve` listen at the endpoint.
func (e Endpoint) Flags() []string {
	if e.Address == "" {
		return nil
	}
	return []string{"--listen", "https://" + e.Address, "--tls-cert", e.PEMFile, "--tls-key", e.PEMFile}
}

// Client returns the host that a test should use: the operator's, or in remote mode a client of the endpoint.
// The operator's host has the state directory dir. The client is closed when the test ends.
func (e Endpoint) Client(t *testing.T, operator *host.Host, dir string) *host.Host {
	t.Helper()
	h, err := e.connect(operator, dir)
	Must(t, err)
	if h != operator {
		t.Cleanup(func() { h.Close() })
	}
	noteRemoteTest(t)
	return h
}

func (e Endpoint) connect(operator *host.Host, dir string) (_ *host.Host, err error) {
	if e.Address == "" {
		return operator, nil
	}
	key, found := remote.keys.Load(dir) // a directory keeps its key, and may be too full for another
	if !found {
		if key, err = operator.CreateKey(context.Background(), host.Key{Project: "default"}); err != nil {
			return nil, err
		}
		remote.keys.Store(dir, key)
	}
	defer HoldCuts()() // ConnectRemote reports a broken link, and does not wait for it
	h, err := host.ConnectRemote(context.Background(),
		host.Remote{URL: "https://" + e.Address, Key: key.(string), CA: remote.certificate, Dial: remote.link.dial})
	if err == nil {
		remote.operators.Store(h, operator)
	}
	return h, err
}

// noteRemoteTest records that a test was given a remote client.
func noteRemoteTest(t testing.TB) {
	if remote.link == nil {
		return
	}
	remote.mu.Lock()
	defer remote.mu.Unlock()
	if name, _, _ := strings.Cut(t.Name(), "/"); !slices.Contains(remote.report.Tests, name) {
		remote.report.Tests = append(remote.report.Tests, name)
	}
}

// HoldCuts keeps the link whole until release is called. It is for what a lost connection breaks by design.
// In the ordinary mode it does nothing.
func HoldCuts() (release func()) {
	if remote.link == nil {
		return func() {}
	}
	remote.link.holds.RLock()
	return sync.OnceFunc(remote.link.holds.RUnlock)
}

// Operator returns the operator's side of a host from the rig, for what a key may not do. In the ordinary mode that is h itself.
func Operator(h *host.Host) *host.Host {
	if operator, found := remote.operators.Load(h); found {
		return operator.(*host.Host)
	}
	return h
}

// AsOperator is Operator for a session.
func AsOperator(t *testing.T, s *host.Session) *host.Session {
	t.Helper()
	if remote.link == nil {
		return s
	}
	h := (*host.Host)(reflect.ValueOf(s).Elem().FieldByName("host").UnsafePointer()) // a Session has no method that returns its Host
	return Session(t, Operator(h), s.Name())
}

// CloseHost closes a host from the rig. In remote mode it closes both the client and the operator's side.
func CloseHost(t *testing.T, h *host.Host) {
	t.Helper()
	Must(t, h.Close())
	if operator := Operator(h); operator != h {
		Must(t, operator.Close())
	}
}
