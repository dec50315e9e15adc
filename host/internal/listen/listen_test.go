package listen

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host/internal/authority"
	"github.com/waxvm/waxvm/host/internal/hosturl"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestBadOptionsAreRefused(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	const free = "https://127.0.0.1:0"
	for options, says := range map[Options]string{
		{URL: "http://0.0.0.0:0"}:                                "unencrypted",
		{URL: "https://" + taken.Addr().String()}:                "a port that is free",
		{URL: free, Domain: "https://a.test"}:                    "--domain",
		{URL: free, Domain: "10.0.0.1"}:                          "--domain",
		{URL: free, CertFile: "cert.pem"}:                        "or neither",
		{URL: free, CertFile: "missing", KeyFile: "missing"}:     "PEM files",
		{URL: "http://127.0.0.1:0", CertFile: "a", KeyFile: "b"}: "needs an https://",
	} {
		if _, err := Open(options, t.TempDir()); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v gave %v, want %q", options, err, says)
		}
	}
}

func TestWherePreviewsAreFound(t *testing.T) {
	for given, want := range map[[2]string]string{
		{"https://0.0.0.0:7443", "a.test"}:       "https://a.test:7443",
		{"https://0.0.0.0:7443", "a.test:443"}:   "https://a.test:443",
		{"http://127.0.0.1:7080", DefaultDomain}: "http://waxvm.localhost:7080",
		{"http://127.0.0.1:7080", "a.test"}:      "https://a.test",
	} {
		if got := previewURL(must(hosturl.Parse(given[0])), given[1]); got != want {
			t.Errorf("%q gave %s, want %s", given, got, want)
		}
	}
}

func TestItsOwnCALastsAndRenewsTheCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, names := t.TempDir(), namesOf(hosturl.URL{Name: "192.0.2.7"}, "a.test")
		_, caFile, err := fromOwnCA(dir, names)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(must(caFile, err))))

		certificates, _, err := fromOwnCA(dir, names)
		for range 3 {
			leaf := must(must(certificates, err)(nil)).Leaf
			for _, name := range []string{"192.0.2.7", "a.test", "80-x.a.test", "localhost"} {
				must(leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots}))
			}
			time.Sleep(20 * 24 * time.Hour)
		}
	})
}

func TestTheOperatorsCertificateIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "both.pem")
		ca := must(authority.Open(filepath.Join(t.TempDir(), "ca"), "test"))
		write := func(name string) {
			leaf := must(ca.Issue(name))
			must(0, os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Leaf.Raw}),
				pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(leaf.PrivateKey))})...), 0o600))
		}
		write("old.test")
		certificates := must(fromFiles(path, path))
		wantServed := func(want string) {
			time.Sleep(rereadAfter)
			if got := must(certificates(nil)).Leaf.Subject.CommonName; got != want {
				t.Errorf("it serves %s, want %s", got, want)
			}
		}
		must(0, os.Truncate(path, 100))
		wantServed("old.test")
		write("new.test")
		wantServed("new.test")

		time.Sleep(31 * 24 * time.Hour)
		if _, err := fromFiles(path, path); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("an expired certificate gave %v", err)
		}
	})
}

func TestOnlyAClientThatOffersJustHTTP2ReachesTheAPI(t *testing.T) {
	l := must(Open(Options{URL: "https://127.0.0.1:0"}, t.TempDir()))
	s := newSplitter(l.tcp, l.tls)
	go func() { _ = s.run(t.Context()) }()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(l.caFile)))
	for offered, want := range map[string]struct {
		protocol, start string
		listener        net.Listener
	}{
		"h2":          {"h2", "PRI * HTTP/2.0", s.grpc},
		"h2 http/1.1": {"http/1.1", "POST /waxvm.v1", s.web}, // as a browser offers
	} {
		client := must(tls.Dial("tcp", l.url.Address(), &tls.Config{RootCAs: roots, NextProtos: strings.Fields(offered)}))
		must(client.Write([]byte(want.start)))
		must(0, client.Close())
		server := must(want.listener.Accept())
		if got := string(must(io.ReadAll(server))); got != want.start || client.ConnectionState().NegotiatedProtocol != want.protocol {
			t.Errorf("a client that offers %s got %s, and its server read %q", offered, client.ConnectionState().NegotiatedProtocol, got)
		}
		server.Close()
	}
}

func TestOneClientCanNotTakeAllConnections(t *testing.T) {
	s := newSplitter(nil, nil)
	from := func(address string) netip.Prefix {
		return clientOf(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	}
	fill := func(address string) (admitted int) {
		for s.count(from(address), +1) {
			admitted++
		}
		s.count(from(address), -1)
		return admitted
	}
	got := [...]int{fill("[2001:db8::1]:1"), fill("[2001:db8::2]:1"), fill("192.0.2.1:1"), fill("[::ffff:192.0.2.1]:2"), fill("[::1]:1")}
	if want := [...]int{maxPerClient, 0, maxPerClient, 0, maxConnections - 2*maxPerClient}; got != want {
		t.Errorf("the clients got %v connections, want %v", got, want)
	}
}
