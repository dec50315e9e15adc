// Embedder is someone else's service, in a module of its own.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/waxvm/waxvm/host"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	h, err := host.Open(host.Config{Throwaway: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	s, err := h.Create(ctx, "chat", host.Spec{})
	if err != nil {
		return err
	}
	cmd := s.Command(ctx, "sh", "-c", "echo hello from $(uname)")
	cmd.Stdout = os.Stdout
	return cmd.Run()
}
