// Demo boots a guest, does a piece of work in it as root, and then shows that root can't break its seal.
// It exits with an error if any step has an unexpected result. Run it with `make demo`.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
)

func main() {
	if err := demo(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	h, err := host.Open(host.Config{Throwaway: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()

	session, err := h.Create(ctx, "demo", host.Spec{})
	if err != nil {
		return err
	}
	began := time.Now()
	if err := session.Wake(ctx); err != nil {
		return err
	}
	fmt.Printf("Booted a guest in %v.\n", time.Since(began).Round(time.Millisecond))

	for _, step := range tour {
		if err := step.run(ctx, session); err != nil {
			return fmt.Errorf("%s: %w", step.script, err)
		}
	}
	fmt.Println("\nThe work is done, and the seal held.")
	return nil
}

// A step is one tool call, and its expected result.
type step struct {
	heading string
	script  string
	stdin   string
	fails   bool   // whether the script must exit with an error
	prints  string // text that its output must contain
}

func (s step) run(ctx context.Context, session *host.Session) error {
	if s.heading != "" {
		fmt.Printf("\n== %s\n\n", s.heading)
	}
	fmt.Printf("# %s\n", s.script)

	var output strings.Builder
	cmd := session.Command(ctx, "bash", "-c", s.script)
	cmd.Dir = "/root"
	cmd.Timeout = time.Minute
	cmd.Stdin = strings.NewReader(s.stdin)
	cmd.Stdout = io.MultiWriter(os.Stdout, &output)
	cmd.Stderr = cmd.Stdout
	err := cmd.Run()

	switch {
	case cmd.Result == nil || cmd.Result.Outcome != host.Exited, err != nil && !s.fails:
		return err
	case err == nil && s.fails:
		return errors.New("it succeeded, and should have failed")
	case !strings.Contains(output.String(), s.prints):
		return fmt.Errorf("it should have printed %q", s.prints)
	}
	return nil
}
