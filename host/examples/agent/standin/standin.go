// Package standin is a scripted stand-in for the Messages API, on loopback. It is not a model. For each message,
// it asks for the bash command that its script names, and then repeats the command's output.
// Like the other examples, it may change in any release.
package standin

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// Host is the name for which a Server has a certificate.
const Host = "api.anthropic.com"

// A Server is a running stand-in.
type Server struct {
	Address string // for a spec's ConnectTo
	CA      []byte // for a spec's UpstreamCA

	key    string
	script map[string]string
	server *httptest.Server

	mu   sync.Mutex
	seen []Request
}

// A Request records one request that a Server received.
type Request struct {
	Proto, Key string
	// Said holds the text of each user message and tool result in the conversation.
	Said []string
}

// Start starts a server that accepts only the given API key. The script maps a message's text to a bash command.
// The reply to a message that ends in stop_reason=REASON stops for that reason.
func Start(key string, script map[string]string) (*Server, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{Host}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	template.Subject.CommonName = "stand-in"
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, err
	}
	s := &Server{CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key: key, script: script}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", s.answer)
	s.server = httptest.NewUnstartedServer(mux)
	s.server.EnableHTTP2 = true
	s.server.TLS = &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		NextProtos:   []string{"h2", "http/1.1"},
	}
	s.server.StartTLS()
	s.Address = s.server.Listener.Addr().String()
	return s, nil
}

// Requests returns the requests received so far.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// Close stops the server.
func (s *Server) Close() { s.server.Close() }
