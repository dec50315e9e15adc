// Package listen is the network side of `waxvm serve --listen`: one port, with TLS, for both the gRPC API and HTTP,
// which has previews and E2B's API.
//
// The two are told apart by connection. gRPC clients speak only HTTP/2, and every other client is offered HTTP/1.1.
// A browser therefore never reaches the gRPC API, whatever a page asks of it. And that API keeps gRPC's own transport,
// which is faster than net/http's.
package listen

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/hosturl"
	"github.com/waxvm/waxvm/host/internal/previewurl"
)

// DefaultDomain is where previews are served unless Options.Domain is set. Browsers resolve the names under it to their own machine.
const DefaultDomain = "waxvm.localhost"

// handshakeTimeout is how long a new connection has for TLS and its first bytes, and then for a request's headers.
const handshakeTimeout = 10 * time.Second

// Options are the flags of `waxvm serve` that concern the network.
type Options struct {
	URL               string
	Domain            string // NAME or NAME:PORT
	CertFile, KeyFile string // if empty, the certificate comes from a CA of the listener's own
}

// A Listener is a port that is open, and not yet served.
type Listener struct {
	tcp        net.Listener
	url        hosturl.URL
	previewURL string
	tls        *tls.Config // nil for plain HTTP
	caFile     string      // the certificate of its own CA, if it has one
}

// Open checks the options and opens the port. If it needs a CA, it keeps that in dir.
func Open(options Options, dir string) (_ *Listener, err error) {
	l := new(Listener)
	if l.url, err = hosturl.Parse(options.URL); err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	switch {
	case (options.CertFile == "") != (options.KeyFile == ""):
		return nil, errors.New("give both --tls-cert and --tls-key, or neither")
	case options.CertFile != "" && !l.url.Secure:
		return nil, errors.New("--tls-cert needs an https:// URL in --listen")
	}
	if l.tcp, err = net.Listen("tcp", l.url.Address()); err != nil {
		return nil, fmt.Errorf("--listen: %w; give an address of this machine, and a port that is free", err)
	}
	defer func() {
		if err != nil {
			l.Close()
		}
	}()
	l.url.Port = uint16(l.tcp.Addr().(*net.TCPAddr).Port) // it may have been zero
	l.previewURL = previewURL(l.url, strings.ToLower(cmp.Or(options.Domain, DefaultDomain)))
	base, err := previewurl.ParseBase(l.previewURL)
	if err != nil {
		return nil, fmt.Errorf("--domain %.300q is not NAME or NAME:PORT, with a host name such as waxvm.example.com", options.Domain)
	}
	if !l.url.Secure {
		return l, nil
	}

	var certificates source
	if options.CertFile != "" {
		certificates, err = fromFiles(options.CertFile, options.KeyFile)
	} else {
		certificates, l.caFile, err = fromOwnCA(dir, namesOf(l.url, base.Domain))
	}
	l.tls = &tls.Config{GetCertificate: certificates, NextProtos: []string{"http/1.1", "h2"}, MinVersion: tls.VersionTLS12}
	return l, err
}

// previewURL returns where browsers find the previews. A listener without TLS can have a domain
// other than localhost's only behind a proxy, which then has the TLS.
func previewURL(listening hosturl.URL, domain string) string {
	name, _, hasPort := strings.Cut(domain, ":")
	scheme, behindProxy := "https://", !listening.Secure && !previewurl.IsLocal(name)
	if !listening.Secure && !behindProxy {
		scheme = "http://"
	}
	if hasPort || behindProxy {
		return scheme + domain
	}
	return fmt.Sprintf("%s%s:%d", scheme, domain, listening.Port)
}

// PreviewURL returns the value for host.Config.PreviewURL.
func (l *Listener) PreviewURL() string { return l.previewURL }

// E2BVariables returns the lines of a shell script that points E2B's SDKs at the listener.
func (l *Listener) E2BVariables() []string {
	_, domain, _ := strings.Cut(l.previewURL, "://")
	lines := []string{"# For E2B's SDKs, with E2B_API_KEY from: waxvm key create --project NAME --e2b", "export E2B_DOMAIN=" + domain}
	if !strings.HasPrefix(l.previewURL, "https://") { // the SDKs reach names only over TLS
		lines = append(lines, fmt.Sprintf("export E2B_API_URL='%s'", l.url), fmt.Sprintf("export E2B_SANDBOX_URL='%s'", l.url))
	}
	if l.caFile != "" {
		lines = append(lines, fmt.Sprintf("# Clients must trust %q: add it to the file that SSL_CERT_FILE names, and name it in NODE_EXTRA_CA_CERTS.", l.caFile))
	}
	return lines
}

// Close closes the port.
func (l *Listener) Close() { l.tcp.Close() }

// Serve serves a host's gRPC API, and a handler for all other requests, until ctx ends. It then closes the port and its connections.
func (l *Listener) Serve(ctx context.Context, h *host.Host, handler http.Handler, logger *slog.Logger) error {
	attributes := []any{"url", l.url, "previews", l.previewURL}
	if l.caFile != "" {
		attributes = append(attributes, "ca", l.caFile)
	}
	logger.Info("listening", attributes...)
	return newSplitter(l.tcp, l.tls).serve(ctx, h.ServeNetwork, handler, logger)
}
