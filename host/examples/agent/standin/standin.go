// Package standin is a scripted stand-in for the Messages API, on loopback. It is not a model. For each message,
// it gives the replies that its script names, and then repeats the last tool's output. Claude Code can use it too.
// Like the other examples, it may change in any release.
package standin

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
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
	server *httptest.Server

	mu     sync.Mutex
	script map[string][]Reply
	seen   []Request
}

// A Request records one request that a Server received.
type Request struct {
	Proto, Key string
	// Said holds the text of each user message and tool result in the conversation.
	Said []string
	// Replied holds each text of the model's in the conversation.
	Replied []string
}

// A Reply is one reply of the model's.
type Reply struct {
	Text   string         // if empty, the conversation's first message, or the last tool's output
	Tool   string         // the tool to call, if any
	Input  map[string]any // that tool's arguments
	Status int            // if not zero, the request fails with this HTTP status and Text
	Before func()         // if not nil, it is called first, and may block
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
	s := &Server{CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key: key, script: map[string][]Reply{}}
	for text, command := range script {
		s.Script(text, Reply{Tool: "bash", Input: map[string]any{"command": command}})
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", s.answer)
	mux.HandleFunc("POST /v1/messages/count_tokens", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"input_tokens":0}`)
	})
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

// Script sets the replies to any message that has text as one of its lines. Each but the last should call a tool.
func (s *Server) Script(text string, replies ...Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script[text] = replies
}

// Requests returns the requests received so far.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// Close stops the server.
func (s *Server) Close() { s.server.Close() }
