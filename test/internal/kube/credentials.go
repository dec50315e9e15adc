//go:build linux

package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"
)

// These files are in the cluster's directory.
const (
	certFile        = "server.crt" // self-signed, so it is also the clients' CA
	keyFile         = "server.key" // also signs the tokens of ServiceAccounts
	tokenFile       = "tokens.csv"
	adminKubeconfig = "admin.kubeconfig"
)

// lifetime is how long the server's certificate and the ServiceAccount's token are valid.
const lifetime = 30 * 24 * time.Hour

// WriteKubeconfig writes a kubeconfig to path, for the chart's ServiceAccount in [Namespace].
// Its user dials address, which is c.Address or the HOST:PORT of a TCP proxy to that.
// The file refers to no other file.
func (c *Cluster) WriteKubeconfig(path, address string) error {
	return c.writeKubeconfig(path, address, c.accountToken)
}

func (c *Cluster) writeKubeconfig(path, address, token string) error {
	cert, err := os.ReadFile(c.path(certFile))
	if err != nil {
		return err
	}
	type object = map[string]any
	entry := func(kind string, value object) []object { return []object{{"name": "test", kind: value}} }
	config, err := json.Marshal(object{
		"apiVersion":      "v1",
		"kind":            "Config",
		"clusters":        entry("cluster", object{"server": "https://" + address, "tls-server-name": "localhost", "certificate-authority-data": cert}),
		"users":           entry("user", object{"token": token}),
		"contexts":        entry("context", object{"cluster": "test", "user": "test", "namespace": Namespace}),
		"current-context": "test",
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, config, 0o600)
}

// writeCredentials writes the API server's certificate and key, and the administrator's token and kubeconfig.
func (c *Cluster) writeCredentials() error {
	cert, key, err := selfSigned()
	if err != nil {
		return err
	}
	c.adminToken = rand.Text()
	return errors.Join(
		os.WriteFile(c.path(certFile), cert, 0o600),
		os.WriteFile(c.path(keyFile), key, 0o600),
		os.WriteFile(c.path(tokenFile), []byte(c.adminToken+",admin,admin,system:masters\n"), 0o600),
		c.writeKubeconfig(c.path(adminKubeconfig), c.Address, c.adminToken),
	)
}

// selfSigned returns a certificate for loopback, and its key.
func selfSigned() (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(lifetime),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), nil
}
