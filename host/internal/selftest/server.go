//go:build linux

package selftest

import (
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"time"
)

// A webServer stands in for the internet, on loopback. It answers each request with a word that only it knows.
type webServer struct {
	http.Server
	address, word string
}

func startWebServer() (*webServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &webServer{address: listener.Addr().String(), word: rand.Text()}
	s.ReadHeaderTimeout = time.Minute
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, s.word) })
	go func() { _ = s.Serve(listener) }() // it ends with Close
	return s, nil
}
