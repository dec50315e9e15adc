package egress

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
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/outbound"
)

const (
	authorityFile = "authority.pem" // holds both the certificate and its key, so that they are created atomically

	day               = 24 * time.Hour
	authorityLifetime = 30 * 365 * day
	leafLifetime      = 30 * day
	clockSlack        = 2 * day // how wrong a guest's clock may be
	maxLeaves         = 1024
)

// An authority is the CA that guests trust, and the certificates that it has issued.
type authority struct {
	dir     string
	root    tls.Certificate
	leafKey *ecdsa.PrivateKey // shared by all leaf certificates, and never stored

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func openAuthority(dir string) (*authority, error) {
	path := filepath.Join(dir, authorityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createAuthority(path); err == nil {
			data, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the gateway's CA: %w", err)
	}
	a := &authority{dir: dir, leaves: map[string]*tls.Certificate{}}
	if a.root, err = parseAuthority(data); err != nil {
		return nil, fmt.Errorf("the gateway's CA in %s is damaged: %w; restore the file, "+
			"or remove it to get a new CA, which each session trusts from its next cold boot", path, err)
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	return a, nil
}

func parseAuthority(data []byte) (tls.Certificate, error) {
	root, err := tls.X509KeyPair(data, data)
	if err != nil {
		return root, err
	}
	if root.Leaf, err = x509.ParseCertificate(root.Certificate[0]); err != nil {
		return root, err
	}
	switch {
	case root.Leaf.Subject.String() != "CN="+outbound.AuthorityName:
		return root, fmt.Errorf("its subject is not %q", outbound.AuthorityName)
	case time.Now().After(root.Leaf.NotAfter):
		return root, errors.New("it has expired")
	}
	return root, root.Leaf.CheckSignatureFrom(root.Leaf)
}

// createAuthority creates a CA at path, unless one is there already. If several processes race, the first wins.
func createAuthority(path string) error {
	data, err := generateAuthority()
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
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func generateAuthority() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: outbound.AuthorityName},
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

func (a *authority) certificatePEM() []byte { return encodePEM("CERTIFICATE", a.root.Leaf.Raw) }

// leaf returns a certificate for a name.
func (a *authority) leaf(name string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[name]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > clockSlack {
		return leaf, nil
	}
	leaf, err := a.issue(name)
	if err != nil {
		return nil, err
	}
	for victim := range a.leaves { // evicts at random, since issuing a certificate again is cheap
		if len(a.leaves) < maxLeaves {
			break
		}
		delete(a.leaves, victim)
	}
	a.leaves[name] = leaf
	return leaf, nil
}

func (a *authority) issue(name string) (*tls.Certificate, error) {
	point, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	keyID := sha256.Sum256(point)
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{outbound.AuthorityName}},
		DNSNames:              []string{name},
		NotBefore:             time.Now().Add(-clockSlack),
		NotAfter:              time.Now().Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		SubjectKeyId:          keyID[:20],
	}
	if len(name) <= 64 { // X.509's limit for a common name
		template.Subject.CommonName = name
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, a.leafKey.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: parsed}, err
}
