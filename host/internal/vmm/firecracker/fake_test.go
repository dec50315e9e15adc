//go:build linux

package firecracker

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "--api-sock" {
		log.Fatal(fake(os.Args[2]))
	}
	os.Exit(m.Run())
}

// fake stands in for Firecracker, and prints the requests that it gets. Its kernel file holds text, which may name
// a fault and the request at which to inject it.
func fake(apiSocket string) error {
	kernel, err := os.ReadFile(kernelName)
	if err != nil {
		return err
	}
	fault, at, _ := strings.Cut(string(kernel), " at ")
	if at == "start" {
		injectFault(fault, nil)
	}
	listener, err := net.Listen("unix", apiSocket)
	if err != nil {
		return err
	}
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Println(r.Method, r.URL, string(body))
		if r.URL.Path == at {
			injectFault(fault, w)
			return
		}
		if r.URL.Path == "/vsock" {
			go serveVsock(net.Listen("unix", vsockName))
		}
		w.WriteHeader(http.StatusNoContent)
	}))
}

func injectFault(fault string, w http.ResponseWriter) {
	switch fault {
	case "exit":
		os.Exit(0)
	case "hang":
		time.Sleep(time.Hour)
	case "refuse":
		http.Error(w, `{"fault_message": "no \u001b[2Jway"}`, http.StatusBadRequest)
	case "html":
		http.Error(w, "<html>", http.StatusInternalServerError)
	case "flood":
		w.Header().Set("Flood", strings.Repeat("x", 2*maxReply))
		w.WriteHeader(http.StatusNoContent)
	case "old":
		fmt.Fprint(w, `{"firecracker_version": "1.15.1"}`)
	case "link":
		_ = os.Symlink("api.sock", vsockName)
		w.WriteHeader(http.StatusNoContent)
	}
}

func serveVsock(listener net.Listener, err error) {
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			var port int
			_, _ = fmt.Fscanf(conn, "CONNECT %d\n", &port)
			fmt.Fprintf(conn, "OK 1073741824\nport %d", port)
			conn.Close()
		}
	}
	log.Fatal(err)
}
