// Service is a small web service that gives each of its users a sealed computer. It keeps no state of its own,
// so it can be killed or deployed anew at any moment: the scripts run on, and their streams resume.
//
//	PUT /users/{user}/calls/{id}   runs the script in the body, unless that ID has been run
//	GET /users/{user}/calls/{id}   streams its output and result, as server-sent events
//
// It trusts the user's name in the path. A real service would take the user from its own sign-in.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/waxvm/waxvm/host"
)

func main() {
	dir := flag.String("dir", "service-state", "keep the sessions in this `directory`")
	address := flag.String("listen", "127.0.0.1:8080", "serve HTTP at this `address`")
	flag.Parse()
	if err := serve(*dir, *address); err != nil {
		log.Fatal(err)
	}
}

func serve(dir, address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	h, err := host.Open(host.Config{Dir: dir, MaxMemory: 8 << 30})
	if err != nil {
		return err
	}
	defer h.Close() // the VMs run on, and the next Open adopts them

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", listener.Addr())

	s := service{h}
	routes := http.NewServeMux()
	routes.HandleFunc("PUT /users/{user}/calls/{id}", s.start)
	routes.HandleFunc("GET /users/{user}/calls/{id}", s.follow)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { server.Close() }) // there is nothing to drain: clients can repeat both requests
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
