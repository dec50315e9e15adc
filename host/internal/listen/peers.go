package listen

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/authority"
)

// peerName is in the certificate of every node. Whoever can read the fleet's CA has its volume, so nodes need no rights of their own.
const peerName = "node.waxvm.invalid"

// Peers is the port on which a fleet's node serves the other nodes. Each end of a connection must show a certificate from the fleet's CA.
type Peers struct {
	tcp net.Listener
	tls *tls.Config // for both ends
}

// OpenPeers opens the port. It keeps the fleet's CA in dir, and makes one if there is none.
func OpenPeers(address, dir string) (*Peers, error) {
	ca, err := authority.Open(filepath.Join(dir, "fleet-ca-and-key.pem"), "waxvm fleet")
	if errors.Is(err, authority.ErrDamaged) {
		return nil, fmt.Errorf("the fleet's CA in %w; restore the file, or remove it and restart every node", err)
	} else if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.CertificatePEM())
	certificate := renewed(func() (*tls.Certificate, error) { return ca.IssueMutual(peerName) })
	p := &Peers{tls: &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: peerName, RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
		GetCertificate:       certificate,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate(nil) },
	}}
	if p.tcp, err = net.Listen("tcp", address); err != nil {
		return nil, fmt.Errorf("--peer-listen: %w; give an address of this machine, and a port that is free", err)
	}
	return p, nil
}

// Address returns the address and the port that are open.
func (p *Peers) Address() string { return p.tcp.Addr().String() }

// Close closes the port.
func (p *Peers) Close() { p.tcp.Close() }

// Serve serves the other nodes' RPCs, and the HTTP requests that they relay, until ctx ends. It then closes the port and its connections.
func (p *Peers) Serve(ctx context.Context, serveGRPC func(context.Context, net.Listener) error, relayed http.Handler, logger *slog.Logger) error {
	return newSplitter(p.tcp, p.tls).serve(ctx, serveGRPC, relayed, logger)
}

// Dial connects to another node.
func (p *Peers) Dial(ctx context.Context, address string) (net.Conn, error) {
	return (&tls.Dialer{Config: p.tls}).DialContext(ctx, "tcp", address)
}
