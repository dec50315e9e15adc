package listen

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"github.com/waxvm/waxvm/host/internal/authority"
)

// peerName is in the certificate of every node. Whoever can read the fleet's CA has its volume, so nodes need no rights of their own.
const peerName = "node.waxvm.invalid"

// Peers is the port on which a fleet's node serves the other nodes. Each end of a connection must show a certificate from the fleet's CA.
type Peers struct {
	net.Listener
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
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--peer-listen: %w; give an address of this machine, and a port that is free", err)
	}
	p.Listener = tls.NewListener(tcp, p.tls)
	return p, nil
}

// Address returns the address and the port that are open.
func (p *Peers) Address() string { return p.Addr().String() }

// Dial connects to another node.
func (p *Peers) Dial(ctx context.Context, address string) (net.Conn, error) {
	return (&tls.Dialer{Config: p.tls}).DialContext(ctx, "tcp", address)
}
