// Package authority is a private certificate authority that lives in one file.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/waxvm/waxvm/host/internal/durable"
)

const (
	day               = 24 * time.Hour
	authorityLifetime = 30 * 365 * day
	leafLifetime      = 30 * day
	clockSlack        = 2 * day // how wrong a client's clock may be
)

// ErrDamaged is the error for a file that doesn't hold a usable authority.
var ErrDamaged = errors.New("is damaged")

// An Authority issues certificates for servers.
type Authority struct {
	name    string
	root    tls.Certificate
	leafKey *ecdsa.PrivateKey // shared by all leaf certificates, and never stored
}

// Open reads the authority with a name from a file, which it creates if there is none.
// The file holds both the certificate and its key, so that they are created atomically.
func Open(path, name string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = create(path, name); err == nil {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, err
	}
	a := &Authority{name: name}
	if a.root, err = parse(data, name); err != nil {
		return nil, fmt.Errorf("%s %w: %w", path, ErrDamaged, err)
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	return a, nil
}

func parse(data []byte, name string) (tls.Certificate, error) {
	root, err := tls.X509KeyPair(data, data)
	if err != nil {
		return root, err
	}
	if root.Leaf, err = x509.ParseCertificate(root.Certificate[0]); err != nil {
		return root, err
	}
	switch {
	case root.Leaf.Subject.String() != "CN="+name:
		return root, fmt.Errorf("its subject is not %q", name)
	case time.Now().After(root.Leaf.NotAfter):
		return root, errors.New("it has expired")
	}
	return root, root.Leaf.CheckSignatureFrom(root.Leaf)
}

// create creates a CA at path, unless one is there already. If several processes race, the first wins.
func create(path, name string) error {
	data, err := generate(name)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".authority-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

func generate(name string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-clockSlack),
		NotAfter:              time.Now().Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(encodePEM("CERTIFICATE", certificate), encodePEM("PRIVATE KEY", keyBytes)...), nil
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// CertificatePEM returns the certificate that clients must trust.
func (a *Authority) CertificatePEM() []byte { return encodePEM("CERTIFICATE", a.root.Leaf.Raw) }

// IsFresh reports whether a certificate from Issue can still be shown. It may be nil.
func IsFresh(leaf *tls.Certificate) bool {
	return leaf != nil && time.Until(leaf.Leaf.NotAfter) > clockSlack
}

// Issue returns a certificate for a server with one or more names or IP addresses. It lasts for 30 days.
func (a *Authority) Issue(names ...string) (*tls.Certificate, error) {
	return a.issue(names, x509.ExtKeyUsageServerAuth)
}

// IssueMutual is Issue for a server that shows the same certificate as a client.
func (a *Authority) IssueMutual(name string) (*tls.Certificate, error) {
	return a.issue([]string{name}, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
}

func (a *Authority) issue(names []string, usages ...x509.ExtKeyUsage) (*tls.Certificate, error) {
	point, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	keyID := sha256.Sum256(point)
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{a.name}},
		NotBefore:             time.Now().Add(-clockSlack),
		NotAfter:              time.Now().Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           usages,
		BasicConstraintsValid: true,
		SubjectKeyId:          keyID[:20],
	}
	for _, name := range names {
		if address := net.ParseIP(name); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	if len(names[0]) <= 64 { // X.509's limit for a common name
		template.Subject.CommonName = names[0]
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, a.leafKey.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: parsed}, err
}
