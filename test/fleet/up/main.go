//go:build linux

// Up runs Kubernetes and some nodes of a fleet on this machine, until its input ends or it is interrupted.
// They have no network but a loopback of their own, so use them through their sockets:
//
//	PATH=$(test/fleet/tools):$PATH go run ./test/fleet/up -nodes 3 /tmp/fleet
//	WAXVM_DIR=/tmp/fleet/b bin/waxvm ls    # in another terminal
//
// Each argument is the directory of one fleet. It gets a volume, unless it has one, and a directory and a log for each node.
// Run it from the top of the source.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/waxvm/waxvm/test/internal/kube"
	"github.com/waxvm/waxvm/test/internal/nodes"
)

func main() {
	log.SetFlags(0)
	count := flag.Int("nodes", 3, "how many nodes each fleet has; they are called a, b and so on")
	flag.Parse()
	err := kube.Isolate()
	if err == nil {
		err = run(*count, flag.Args())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(count int, dirs []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	cluster, err := kube.Start(ctx, root)
	if err != nil {
		return err
	}
	defer cluster.Close()
	for _, dir := range dirs {
		volume := filepath.Join(dir, "volume")
		for i := range count {
			node, err := nodes.New(nodes.Options{Root: root, Cluster: cluster, Volume: volume, Dir: fmt.Sprintf("%s/%c", dir, 'a'+i)})
			if err = errors.Join(err, os.MkdirAll(volume, 0o700)); err != nil {
				return err
			}
			defer node.Close()
			if err := node.Start(ctx); err != nil {
				return err
			}
		}
	}
	fmt.Println("ready")
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	<-ctx.Done()
	return nil
}
