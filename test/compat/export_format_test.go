//go:build linux && amd64

package compat

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

var newFixture = flag.String("new-fixture", "", "have TestStoredFormatsStillOpen write today's export to this `file`")

// Each fixture is an export. It holds a spec, an image, a disk and call records, as some release wrote them.
// The fixtures' images are for x86-64.
func TestStoredFormatsStillOpen(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, *newFixture)
	}
	paths, _ := filepath.Glob("testdata/*.gz")
	if len(paths) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, path := range paths {
		packed, err := os.ReadFile(path)
		rig.Must(t, err)
		unpacked, err := gzip.NewReader(bytes.NewReader(packed))
		rig.Must(t, err)
		s, err := rig.OpenHost(t, host.Config{}).Import(rig.Context(t), "old", unpacked)
		rig.Must(t, err)
		installShell(t, s)
		for cmd, want := range map[*host.Cmd]string{
			fixtureCall(t, s): "first\nsecond\n",
			fixtureShell(t, s, `read a </log; read b </of-the-image; echo $PWD $KEPT $a $b`): "/lib kept once image\n",
		} {
			if got := rig.Output(t, cmd); got != want {
				t.Errorf("%s: %q printed %q, want %q", path, cmd.Args, got, want)
			}
		}
		if r := rig.Try(t, s.Attach(rig.Context(t), "cut short")); r.Outcome != host.Interrupted || rig.Info(t, s).Spec.Labels["kept"] != "yes" {
			t.Errorf("%s: the interrupted call has %+v, and the spec is %+v", path, r.Result, rig.Info(t, s).Spec)
		}
	}
}

func fixtureCall(t *testing.T, s *host.Session) *host.Cmd {
	cmd := s.Command(rig.Context(t), "/bin/sh", "-c", "test -e /log && echo again; echo once >>/log; echo first; echo second")
	cmd.ID = "call"
	return cmd
}

func fixtureShell(t *testing.T, s *host.Session, text string) *host.Cmd {
	cmd := s.Command(rig.Context(t), text)
	cmd.Shell = "shell"
	return cmd
}

// shellFiles maps each file that a shell needs to its real path in the base image.
// A fixture holds no program itself, so the test copies these in.
var shellFiles = map[string]string{
	"/bin/sh":                         "/usr/bin/dash",
	"/lib/x86_64-linux-gnu/libc.so.6": "/usr/lib/x86_64-linux-gnu/libc.so.6",
	"/lib64/ld-linux-x86-64.so.2":     "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2",
}

func installShell(t *testing.T, s *host.Session) {
	ctx := rig.Context(t)
	for path, source := range shellFiles {
		program, err := exec.CommandContext(ctx, "/usr/sbin/debugfs", "-R", "cat "+source, filepath.Join(rig.AssetsDir, "base.img")).Output()
		if len(program) == 0 {
			t.Fatalf("can't read %s from the base image (%v)", source, err)
		}
		rig.Must(t, s.MkdirAll(ctx, filepath.Dir(path), 0o755))
		rig.Must(t, s.WriteFile(ctx, path, program, 0o755))
	}
}

func writeFixture(t *testing.T, path string) {
	dir, ctx := rig.StateDir(t), rig.Context(t)
	rig.AddImage(t, dir, "tiny", fixture.Files{"of-the-image": []byte("image\n")})
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "fixture",
		host.Spec{Image: "tiny", Memory: rig.MinMemory, Disk: 256 << 20, Labels: map[string]string{"kept": "yes"}})
	installShell(t, s)
	rig.Output(t, fixtureCall(t, s))
	rig.Output(t, fixtureShell(t, s, "cd /lib; export KEPT=kept"))
	cut := s.Command(ctx, "/bin/sh", "-c", "kill -STOP $$")
	cut.ID = "cut short"
	rig.Must(t, cut.Detach())
	for path := range shellFiles {
		rig.Must(t, s.Remove(ctx, path))
	}
	rig.Must(t, s.Sleep(ctx))
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	rig.Must(t, errors.Join(s.Export(ctx, w, host.ExportOptions{}), w.Close(), os.WriteFile(path, packed.Bytes(), 0o644)))
}
