package listen

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/authority"
	"github.com/waxvm/waxvm/host/internal/durable"
	"github.com/waxvm/waxvm/host/internal/hosturl"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A source returns the certificate for a new connection.
type source = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// rereadAfter is how soon a renewed certificate is put to use.
const rereadAfter = time.Minute

// fromFiles serves the operator's certificate. If its files later can't be read, as in the middle of a renewal, the last good one stays.
func fromFiles(certFile, keyFile string) (source, error) {
	first, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must be the PEM files of a certificate and its key: %w", err)
	}
	if time.Now().After(first.Leaf.NotAfter) {
		return nil, fmt.Errorf("the certificate in %s expired at %s; renew it", certFile, first.Leaf.NotAfter.Format(time.RFC3339))
	}
	var mu sync.Mutex
	current, read := &first, time.Now()
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) >= rereadAfter {
			read = time.Now()
			if latest, err := tls.LoadX509KeyPair(certFile, keyFile); err == nil {
				current = &latest
			}
		}
		return current, nil
	}, nil
}

// fromOwnCA serves a certificate for some names, from a CA in dir. It returns the path of the file that clients must trust.
func fromOwnCA(dir string, names []string) (_ source, caFile string, _ error) {
	ca, err := authority.Open(filepath.Join(dir, "ca-and-key.pem"), "waxvm host")
	if errors.Is(err, authority.ErrDamaged) {
		return nil, "", fmt.Errorf("the host's CA in %w; restore the file, or remove it to get a new CA, which every client must then be given", err)
	} else if err != nil {
		return nil, "", err
	}
	caFile = filepath.Join(dir, "ca.pem")
	write := func(w io.Writer) error {
		_, err := w.Write(ca.CertificatePEM())
		return err
	}
	if err := cmp.Or(durable.WriteFile(caFile, 0o644, write), os.Chmod(caFile, 0o644)); err != nil { // a fleet's nodes may all write it at once
		return nil, "", err
	}
	return renewed(func() (*tls.Certificate, error) { return ca.Issue(names...) }), caFile, nil
}

// renewed serves the certificate that issue makes, and calls issue again before that expires.
func renewed(issue func() (*tls.Certificate, error)) source {
	var mu sync.Mutex
	var current *tls.Certificate
	return func(*tls.ClientHelloInfo) (_ *tls.Certificate, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !authority.IsFresh(current) {
			current, err = issue()
		}
		return current, err
	}
}

// namesOf returns the names and addresses by which clients may know the listener.
func namesOf(listening hosturl.URL, domain string) []string {
	names := []string{domain, "*." + domain, "localhost", "127.0.0.1", "::1"}
	if machine, _ := os.Hostname(); protocol.IsHostName(strings.ToLower(machine)) {
		names = append(names, strings.ToLower(machine))
	}
	address, _ := netip.ParseAddr(listening.Name)
	switch {
	case listening.Name == "" || address.IsUnspecified():
		own, _ := net.InterfaceAddrs() // without these, the names still work
		for _, address := range own {
			ip, _, _ := strings.Cut(address.String(), "/")
			names = append(names, ip)
		}
	case address.IsValid():
		names = append(names, address.WithZone("").String())
	default:
		names = append(names, listening.Name)
	}
	return append(names[:1], slices.Compact(slices.Sorted(slices.Values(names[1:])))...)
}
