//go:build linux && slow && !kvm

package docs

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/desktop"
	"github.com/waxvm/waxvm/host/egress"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/manual"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// The manual's Go blocks are lines of this file. TestManualBlocks checks that.

func TestSlowManualSessions(t *testing.T) {
	t.Parallel()
	ctx, h := rig.Context(t), rig.OpenHost(t, host.Config{})
	s, err := h.Create(ctx, "chat-42", host.Spec{CPUs: 2, Memory: 2 << 30, IdleTimeout: 5 * time.Minute})
	rig.Must(t, err)

	const toolUseID = "tool-use-1"
	w := new(bytes.Buffer)
	cmd := s.Command(ctx, "git", "--version")
	cmd.ID, cmd.Timeout = toolUseID, time.Minute
	cmd.Stdout, cmd.Stderr = w, w
	err = cmd.Run()
	rig.Must(t, err)
	whole, offset := w.String(), int64(len("git "))
	w.Reset()
	rig.Must(t, func() error {
		for event, err := range s.Follow(ctx, toolUseID, offset) {
			if err != nil {
				return err
			}
			if event.Lost > 0 {
				fmt.Fprintf(w, "[%d bytes are no longer kept]", event.Lost)
			}
			w.Write(event.Data)
			offset = event.Next()
		}
		return nil
	}())
	if !strings.HasPrefix(whole, "git version") || whole != "git "+w.String() || offset != int64(len(whole)) {
		t.Errorf("the call printed %q, and its follower got %q, up to %d", whole, w, offset)
	}

	rig.WantOutput(t, s, "python3 -m http.server 3000 >/dev/null 2>&1 & until curl -so /dev/null localhost:3000; do sleep 0.2; done", "")
	client := &http.Client{Transport: &http.Transport{DialContext: s.DialContext}}
	response, err := client.Get("http://localhost:3000/")
	rig.Must(t, err)
	defer response.Body.Close()
	if page, err := io.ReadAll(response.Body); err != nil || !bytes.Contains(page, []byte("Directory listing")) {
		t.Errorf("the guest served %.200q (%v)", page, err)
	}
}

func TestSlowManualEvents(t *testing.T) {
	t.Parallel()
	ctx, h, w := rig.Context(t), rig.OpenHost(t, host.Config{}), new(bytes.Buffer)
	events, err := h.Events(ctx) // from now on
	rig.Must(t, err)
	rig.Must(t, rig.Create(t, h, "dev", host.Spec{}).Wake(ctx))
	rig.Must(t, h.Remove(ctx, "dev"))
	closeAfterRemoval := rig.WriterFunc(func(line []byte) (int, error) {
		if bytes.Contains(line, []byte("removed")) {
			defer h.Close()
		}
		return w.Write(line)
	})
	err = func(w io.Writer) error {
		for event, err := range events {
			if err != nil {
				return err
			}
			fmt.Fprintln(w, event.Session, event.Kind)
		}
		return nil
	}(closeAfterRemoval)
	rig.WantKind(t, err, host.ErrClosed)
	if want := "dev woke\ndev removed\n"; w.String() != want {
		t.Errorf("the events are %q, want %q", w, want)
	}
}

func TestSlowManualFiles(t *testing.T) {
	t.Parallel()
	ctx, s, source, results := rig.Context(t), rig.NewSession(t, rig.SharedHost(t), host.Spec{}), []byte("package main\n"), t.TempDir()
	err := s.WriteFile(ctx, "/root/main.go", source, 0o644)
	rig.Must(t, err)
	data, err := s.ReadFile(ctx, "/root/main.go")
	rig.Must(t, err)
	err = s.As("agent").MkdirAll(ctx, "/tmp/build/logs", 0o755)
	rig.Must(t, err)
	err = s.Download(ctx, "/root", results, host.CopyOptions{})
	rig.Must(t, err)
	matches, err := fs.Glob(s.FS(ctx), "root/*.go")
	rig.Must(t, err)

	copied, err := os.ReadFile(filepath.Join(results, "root/main.go"))
	if !bytes.Equal(data, source) || !bytes.Equal(copied, source) || !slices.Equal(matches, []string{"root/main.go"}) {
		t.Errorf("read %q, downloaded %q (%v) and matched %q", data, copied, err, matches)
	}
	rig.WantOutput(t, s, "stat -c %U /tmp/build/logs", "agent\n")
}

func TestSlowManualImages(t *testing.T) {
	t.Parallel()
	ctx, dir, source, file := rig.Context(t), t.TempDir(), rig.SourceThatSays(t, t.TempDir(), "hello"), filepath.Join(rig.BinDir, "harness.img")
	images, err := host.OpenImages(dir)
	rig.Must(t, err)
	built, err := images.Build(ctx, "app", func(dst string) error {
		_, err := rootfs.Build(ctx, dst, source, rootfs.Options{})
		return err
	})
	rig.Must(t, err)
	added, err := images.Add(ctx, "harness", file) // a checked copy
	rig.Must(t, err)

	if all, err := images.List(); len(all) != 2 || all[0].Digest != built.Digest || all[1].Digest != added.Digest {
		t.Errorf("the store has %+v (%v), want %+v and %+v", all, err, built, added)
	}
}

func TestSlowManualEgress(t *testing.T) {
	t.Parallel()
	const value = "fake-value"
	ctx, dir := rig.Context(t), rig.StateDir(t)
	server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+value)
	}))
	defer server.Close()
	h, err := host.Open(host.Config{Dir: dir, Egress: egress.New(egress.Config{})})
	rig.Must(t, err)
	defer h.Close()

	spec := host.Spec{
		Allow:   []string{"api.example.com", "pypi.org", "*.pythonhosted.org"},
		Secrets: []host.Secret{{Name: "TOKEN", Hosts: []string{"api.example.com"}}},
	}
	spec.ConnectTo, spec.UpstreamCA = map[string]string{"api.example.com:443": server.Listener.Addr().String()}, certificate
	s, err := h.Create(ctx, "chat-42", spec)
	rig.Must(t, err)
	err = s.SetSecret(ctx, "TOKEN", value)
	rig.Must(t, err)

	const script = `curl -H "Authorization: Bearer $TOKEN" https://api.example.com/user`
	reply, err := s.Command(ctx, "sh", "-c", script).Output()
	if string(reply) != "true" {
		t.Errorf("asked whether it got the value, the server said %q (%v)", reply, err)
	}
}

func TestSlowManualHarness(t *testing.T) {
	t.Parallel()
	ctx, w := rig.Context(t), new(bytes.Buffer)
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Harness: []string{"sh", "-c", rig.EchoHarness, "harness"}})
	rig.Must(t, func() error {
		for event, err := range s.Send(ctx, "message-7", "Run the tests.") {
			if err != nil {
				return err
			}
			w.Write(event.Data)
		}
		return nil
	}())
	if line := manual.FindBlock(t, "docs/harness.md", `{"id"`); !strings.Contains(w.String(), line) {
		t.Errorf("the harness echoed %q, want %q in it", w, line)
	}
}

func desktopSnippet(t *testing.T, s *host.Session) {
	ctx := rig.Context(t)
	d := desktop.New(s)
	err := d.Key(ctx, "ctrl+alt+t") // opens a terminal
	rig.Must(t, err)
	rig.WantOutput(t, s, "until xdotool getactivewindow getwindowname 2>&1 | grep -qF agent@box; do sleep 1; done", "")
	err = d.Type(ctx, "echo Grüße, 日本語 >~/said\n")
	rig.Must(t, err)
	screen, err := d.Screenshot(ctx) // an *image.RGBA
	rig.Must(t, err)

	rig.WantOutput(t, s, "cd /home/agent; until [ -s said ]; do sleep 0.5; done; cat said", "Grüße, 日本語\n")
	if screen.Bounds().Dx() != 1280 {
		t.Errorf("the screen is %v", screen.Bounds())
	}
}

func TestSlowManualInputAndWatching(t *testing.T) {
	t.Parallel()
	ctx := rig.Context(t)
	s := rig.NewSession(t, rig.OpenHost(t, host.Config{}), host.Spec{})

	err := s.As("agent").Privileged().MkdirAll(ctx, "/srv/app/logs", 0o755) // app and logs belong to agent
	rig.Must(t, err)
	rig.WantOutput(t, s, "stat -c %U /srv/app /srv/app/logs | xargs", "agent agent\n")

	cmd := s.Command(ctx, "sort")
	cmd.ID, cmd.OpenStdin = "sorter", true
	err = cmd.Detach()
	rig.Must(t, err)
	err = s.SendInput(ctx, "sorter", []byte("b\na\n"))
	rig.Must(t, err)
	err = s.CloseInput(ctx, "sorter")
	rig.Must(t, err)
	if sorted, err := s.Attach(ctx, "sorter").Output(); string(sorted) != "a\nb\n" {
		t.Errorf("the call printed %q (%v)", sorted, err)
	}

	rig.Must(t, s.MkdirAll(ctx, "/root/project/src", 0o755))
	events, err := s.Watch(ctx, "/root/project", host.WatchOptions{Recursive: true})
	rig.Must(t, err)
	rig.Output(t, rig.Script(t, s, "cd /root/project; echo >src/main.go; rm -r /root/project"))
	w := new(strings.Builder)
	rig.WantWords(t, func() error {
		for event, err := range events {
			if err != nil {
				return err
			}
			fmt.Fprintln(w, event.Op, event.Name) // such as "written src/main.go"
		}
		return nil
	}(), "no such file")
	if !strings.Contains(w.String(), "written src/main.go") {
		t.Errorf("the watch printed %q", w)
	}
}
