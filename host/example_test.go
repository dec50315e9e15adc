//go:build linux && !quick

package host_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "waxvm-example-")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	h, err := host.Open(host.Config{Dir: dir, Throwaway: true}) // without Throwaway, sessions last
	if err != nil {
		log.Panic(err)
	}
	defer h.Close()
	s, err := h.Create(ctx, "chat-42", host.Spec{})
	if err != nil {
		log.Panic(err)
	}

	cmd := s.Command(ctx, "python3", "-c", "print(6*7)") // shaped like exec.Cmd
	cmd.ID, cmd.Timeout = "tool-use-1", time.Minute      // with an ID, it is safe to retry
	answer, err := cmd.Output()
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s", answer)
	// Output: 42
}

// Input and output stream while a call runs, and its result says how it ended.
func ExampleCmd() {
	ctx := context.Background()
	s, closeHost := exampleSession(ctx, host.Spec{})
	defer closeHost()

	cmd := s.Command(ctx, "sh", "-c", "sort; exit 3")
	cmd.Stdin, cmd.Stdout = strings.NewReader("pear\napple\n"), os.Stdout
	if exit, ok := errors.AsType[*host.ExitError](cmd.Run()); ok {
		fmt.Println(exit.Outcome, "with code", exit.ExitCode, "after", exit.StdoutBytes, "bytes")
	}

	cmd = s.Command(ctx, "sleep", "600")
	cmd.Timeout = 100 * time.Millisecond
	fmt.Println(cmd.Run())

	fmt.Println(s.Command(ctx, "/bin/nope").Run())
	// Output:
	// apple
	// pear
	// exited with code 3 after 11 bytes
	// timed out
	// could not start: program "/bin/nope": no such file or directory
}

// A session with checkpoints can tell what a call changed, and take it back.
func ExampleSession_Undo() {
	ctx := context.Background()
	s, closeHost := exampleSession(ctx, host.Spec{Checkpoints: 10})
	defer closeHost()

	cmd := s.Command(ctx, "rm", "/etc/passwd")
	cmd.ID = "tool-use-1"
	if err := cmd.Run(); err != nil {
		log.Panic(err)
	}

	undoIfHarmful := func() error {
		for change, err := range s.Diff(ctx, host.DiffOptions{ID: "tool-use-1", Dir: "/etc"}) {
			if err != nil {
				return err
			}
			if change.Kind == host.Removed {
				_, err := s.Undo(ctx, "tool-use-1", host.UndoOptions{ID: "undo-tool-use-1"}) // with its own ID, it is safe to retry
				return err
			}
		}
		return nil
	}
	if err := undoIfHarmful(); err != nil {
		log.Panic(err)
	}

	var patch strings.Builder
	if err := s.WritePatch(ctx, &patch, host.DiffOptions{ID: "undo-tool-use-1", Dir: "/etc"}); err != nil {
		log.Panic(err)
	}
	header, _, _ := strings.Cut(patch.String(), "index")
	fmt.Print(header)
	// Output:
	// diff --git a/passwd b/passwd
	// new file mode 100644
}

// exampleSession returns a session on a throwaway host, and a function that removes both.
func exampleSession(ctx context.Context, spec host.Spec) (*host.Session, func()) {
	dir, err := os.MkdirTemp("", "waxvm-example-")
	if err != nil {
		log.Panic(err)
	}
	h, err := host.Open(host.Config{Dir: dir, Throwaway: true})
	if err != nil {
		log.Panic(err)
	}
	s, err := h.Create(ctx, "example", spec)
	if err != nil {
		log.Panic(err)
	}
	return s, func() {
		h.Close()
		os.RemoveAll(dir)
	}
}
