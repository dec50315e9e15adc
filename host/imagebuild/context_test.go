//go:build unix

package imagebuild

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func directoryOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
	return dir
}

// sent lists what the guest would get of a directory, other than directories and ignore files.
func sent(t *testing.T, dir string) (string, error) {
	c, err := newContext(dir, filepath.Join(dir, "Dockerfile"))
	if err != nil {
		return "", err
	}
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	if err := errors.Join(c.addTo(t.Context(), w, "top"), w.Close()); err != nil {
		return "", err
	}
	var names []string
	for r := tar.NewReader(&buffer); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(names, " "), nil
		}
		must(t, err)
		switch name := strings.TrimPrefix(header.Name, "top/"); {
		case header.Typeflag == tar.TypeSymlink:
			names = append(names, name+"->"+header.Linkname)
		case header.Typeflag != tar.TypeDir && !strings.HasSuffix(name, ".dockerignore"):
			names = append(names, name)
		}
	}
}

func TestIgnoreFile(t *testing.T) {
	for ignore, want := range map[string]string{
		"":                                 ".env a.log dep/keep dep/sub/keep src/b.log",
		"\ufeff.env\r\n# note\r\ndep/\r\n": "a.log src/b.log",
		"\xff\xfe*\x00\r\x00\n\x00":        "",
		"*.log\n/dep\n":                    ".env src/b.log",
		"**/*.log\ndep\n!dep/sub/keep":     ".env dep/sub/keep",
		"*\n!**/keep\n":                    "dep/keep dep/sub/keep",
		"*\n!*/keep\n!.env\n":              ".env dep/keep",
	} {
		dir := directoryOf(t, map[string]string{".dockerignore": ignore, ".env": "", "a.log": "", "dep/keep": "", "dep/sub/keep": "", "src/b.log": ""})
		if got, err := sent(t, dir); got != want || err != nil {
			t.Errorf("%q leaves %q (%v), want %q", ignore, got, err, want)
		}
	}
	if got, err := sent(t, directoryOf(t, map[string]string{".dockerignore": "a", "Dockerfile.dockerignore": "b", "a": "", "b": ""})); got != "a" {
		t.Errorf("the Dockerfile's own ignore file leaves %q (%v)", got, err)
	}
	if got, err := sent(t, directoryOf(t, map[string]string{".containerignore": ".*", ".env": "", "a": ""})); got != "a" {
		t.Errorf("Podman's ignore file leaves %q (%v)", got, err)
	}
	for _, bad := range []string{"[", "a\x00b", strings.Repeat("a\n", maxText)} {
		if _, err := sent(t, directoryOf(t, map[string]string{".dockerignore": bad})); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("%.10q: %v", bad, err)
		}
	}
}

func TestContextFollowsNoLinkOutside(t *testing.T) {
	outside, dir := directoryOf(t, map[string]string{"secret": "FROM secret"}), t.TempDir()
	must(t, errors.Join(os.Symlink(outside, dir+"/dir"), os.Symlink(outside+"/secret", dir+"/file"), syscall.Mkfifo(dir+"/fifo", 0o600)))
	if got, err := sent(t, dir); got != "dir->"+outside+" file->"+outside+"/secret" {
		t.Errorf("got %q, %v", got, err)
	}
	must(t, os.Symlink(outside+"/secret", dir+"/Dockerfile"))
	if _, _, err := readInputs(Options{Context: dir}, testPlatform); err == nil {
		t.Error("the context's Dockerfile was read from outside it")
	}
	must(t, os.Symlink(outside+"/secret", dir+"/.dockerignore"))
	if _, err := sent(t, dir); err == nil {
		t.Error("the ignore file was read from outside the context")
	}
}

func TestContextLimit(t *testing.T) {
	dir := directoryOf(t, map[string]string{"data/huge": ""})
	must(t, os.Truncate(dir+"/data/huge", maxContextBytes+1))
	if _, err := sent(t, dir); !errors.Is(err, host.ErrExhausted) || !strings.Contains(err.Error(), "data/huge") {
		t.Errorf("got %v", err)
	}
	must(t, os.WriteFile(dir+"/.dockerignore", []byte("data"), 0o644))
	if _, err := sent(t, dir); err != nil {
		t.Errorf("an ignored file counts: %v", err)
	}
}

func TestIsDockerfile(t *testing.T) {
	dir := directoryOf(t, map[string]string{
		"Dockerfile": "", "app.dockerfile": "", "Dockerfile.dev": "\ufefffrom base\r\n",
		"notes": "hello", "files.tar": string(tarOf(file{"Dockerfile", []byte("\nFROM base\n")})), "dir/Containerfile/a": "",
	})
	for name, want := range map[string]bool{
		"Dockerfile": true, "app.dockerfile": true, "Dockerfile.dev": true, "notes": false, "files.tar": false, "dir/Containerfile": false, "none": false,
	} {
		if got := IsDockerfile(filepath.Join(dir, name)); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
