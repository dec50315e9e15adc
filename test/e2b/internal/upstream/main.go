// Upstream stands in for the internet in a network namespace that has only loopback. It serves HTTPS for
// *.example.com, and answers each request with its host name, until its stdin ends.
//
// It writes its certificate to the file that its argument names, and then prints its address.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/waxvm/waxvm/test/internal/fixture"
)

func main() {
	server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) }))
	if err := os.WriteFile(os.Args[1], certificate, 0o644); err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.Listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}
