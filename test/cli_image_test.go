//go:build linux

package test

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

type cliImage struct {
	Name, Digest string
	Size         int64 `json:"size_bytes"`
	Users        []string
}

// ownImages lists those that are not the rig's.
func (c sessionCLI) ownImages() []cliImage {
	return slices.DeleteFunc(cliJSON[[]cliImage](c, "image", "ls", "--json"), func(i cliImage) bool { return i.Name == "base" || i.Name == "tools" })
}

func directorySaying(t *testing.T, dir, text string) string {
	must(t, os.WriteFile(filepath.Join(dir, "say"), []byte("#!/bin/sh\necho "+text+"\n"), 0o755))
	return dir
}

func TestCLIImages(t *testing.T) {
	t.Parallel()
	c := newSessionCLI(t)
	source, file := directorySaying(t, t.TempDir(), "one"), filepath.Join(t.TempDir(), "one.img")
	digest := c.ok("image", "build", "one", source, "-o", file)
	c.prints(digest, "image", "build", "copy", file)
	info, err := imagefile.Verify(testContext(t), file)
	must(t, err)

	c.ok("create", "dev", "--tools", "one:/opt/a")
	c.ok("image", "rm", "one", "copy")
	if got := c.ownImages(); len(got) != 1 || got[0].Name != "" || got[0].Digest+"\n" != digest || got[0].Size != info.Size || !slices.Equal(got[0].Users, []string{"dev"}) {
		t.Errorf("got %+v, want only dev's %+v", got, info)
	}
	if table := c.ok("image", "ls"); !strings.Contains(table, digest[:19]) {
		t.Errorf("the table lacks %s:\n%s", digest, table)
	}
	c.ok("update", "dev", "--cpus", "2")
	if got := c.ok("info", "dev"); !strings.Contains(got, "one:/opt/a") {
		t.Errorf("info lacks the tool disk:\n%s", got)
	}
	c.ok("update", "dev", "--tools", "none")
	if got := c.ownImages(); len(got) > 0 {
		t.Errorf("%+v is left", got)
	}

	c.ok("create", "-q", "first", "--image", source)
	c.ok("create", "second", "--image", source) // without a word, so without a build
	c.ok("rm", "first", "second")
	c.prints("two\n", "run", "-q", "--tools", directorySaying(t, source, "two")+":/opt/a", "--", "/opt/a/say")
	if got := c.ownImages(); len(got) != 1 || got[0].Digest+"\n" == digest {
		t.Errorf("got %+v, want only the changed source's", got)
	}

	foreign := map[string]string{"amd64": "linux/arm64", "arm64": "linux/amd64"}[runtime.GOARCH]
	for says, args := range map[string][]string{
		"needs a tag":        {"run", "--image", "nope", "true"},
		"write IMAGE:PATH":   {"create", "bad", "--tools", "one"},
		"invalid image name": {"image", "build", "Bad", source},
		`no image "nope"`:    {"image", "rm", "nope"},
		"with -o":            {"image", "build", "foreign", source, "--platform", foreign},
		"write linux/amd64":  {"image", "build", "foreign", source, "--platform", "linux/x86_64"},
		"give -o a file":     {"image", "build", "piped", source, "-o", "-"},
		"unknown command":    {"image", "nope"},
	} {
		c.run(args...).expectFailure(t, 125, says)
	}
}

func TestCLIWarnsOfAnImageWithoutAShell(t *testing.T) {
	t.Parallel()
	c, here := newSessionCLI(t), t.TempDir()
	fileScript(t, here, `mkdir -p script project tool root/usr/bin; touch script/main.py project/go.mod tool/package.json; tar -cf project.tar -C project .
		touch root/Makefile; ln -s usr/bin root/bin; ln -s /bin/busybox root/usr/bin/sh`)
	for _, step := range []struct {
		args  string
		warns bool
	}{
		{"image build a ./project", true}, {"image build b ./project.tar", true}, {"create c --image ./script", true},
		{"image build d ./script", false}, {"create e --tools ./tool:/opt/tool", false}, {"create f --image ./root", false},
	} {
		cmd := c.command(strings.Fields(step.args)...)
		cmd.Dir = here
		if got := c.start(cmd).wait(); got.status != 0 || strings.Contains(got.stderr, "has no sh") != step.warns {
			t.Errorf("%s gives %+v, want a warning: %t", step.args, got, step.warns)
		}
	}
}

func TestCLIImageBuildFromACutPipe(t *testing.T) {
	t.Parallel()
	c, here := newSessionCLI(t), t.TempDir()
	firstEntry := fileScript(t, here, "echo a >a; echo b >b; tar -cf whole --format=ustar a b; head -c 1024 whole")
	build := c.start(c.command("image", "build", "cut", "/dev/stdin"))
	_, err := io.WriteString(build.stdin, firstEntry)
	must(t, errors.Join(err, build.stdin.Close()))
	build.wait().expectFailure(t, 125, "truncated")
	if got := c.ownImages(); len(got) > 0 {
		t.Errorf("it built %+v", got)
	}
}

func TestCLIImageBuildThatIsKilled(t *testing.T) {
	t.Parallel()
	// The store needs neither a VMM nor assets.
	c := newCLI(t, "WAXVM_ASSETS=/nope", "WAXVM_QEMU=/nope")
	dir := filepath.Join(c.home, ".local/state/waxvm")
	registry, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer registry.Close()
	must(t, registry.SetDeadline(time.Now().Add(patience)))

	build := c.start(c.command("image", "build", "slow", registry.Addr().String()+"/never:answers"))
	conn, err := registry.Accept()
	must(t, err)
	defer conn.Close()
	imagesIn(t, dir)
	if found, _ := filepath.Glob(filepath.Join(dir, "images", ".scratch-*")); len(found) != 1 {
		t.Errorf("a running build has the scratch directories %q", found)
	}
	must(t, build.Process.Kill())
	build.wait()
	c.run("image", "ls", "--json").expect(t, cliResult{stdout: "[]\n"})
	wantStored(t, dir)
}
