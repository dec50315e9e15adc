//go:build linux

package images

import (
	"errors"
	"io"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/rig"
)

type listedImage struct {
	Name, Digest string
	Size         int64 `json:"size_bytes"`
	Users        []string
}

// ownImages lists the stored images, except those that the rig has seeded.
func ownImages(c rig.CLI) []listedImage {
	return slices.DeleteFunc(rig.CLIJSON[[]listedImage](c, "image", "ls", "--json"), func(i listedImage) bool { return i.Name == "base" || i.Name == "tools" })
}

func TestCLIImages(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	source, file := rig.SourceThatSays(t, t.TempDir(), "one"), filepath.Join(t.TempDir(), "one.img")
	digest := c.OK("image", "build", "one", source, "-o", file)
	c.WantOutput(digest, "image", "build", "copy", file)
	info, err := imagefile.Verify(rig.Context(t), file)
	rig.Must(t, err)

	c.OK("create", "dev", "--tools", "one:/opt/a")
	c.OK("image", "rm", "one", "copy")
	if got := ownImages(c); len(got) != 1 || got[0].Name != "" || got[0].Digest+"\n" != digest || got[0].Size != info.Size || !slices.Equal(got[0].Users, []string{"dev"}) {
		t.Errorf("got %+v, want only dev's %+v", got, info)
	}
	if table := c.OK("image", "ls"); !strings.Contains(table, digest[:19]) {
		t.Errorf("the table lacks %s:\n%s", digest, table)
	}
	c.OK("update", "dev", "--cpus", "2")
	if got := c.OK("info", "dev"); !strings.Contains(got, "one:/opt/a") {
		t.Errorf("info lacks the tool disk:\n%s", got)
	}
	c.OK("update", "dev", "--tools", "none")
	if got := ownImages(c); len(got) > 0 {
		t.Errorf("%+v is left", got)
	}

	c.OK("create", "-q", "first", "--image", source)
	c.OK("create", "second", "--image", source) // stderr is empty, so the image was not built again
	c.OK("rm", "first", "second")
	c.WantOutput("two\n", "run", "-q", "--tools", rig.SourceThatSays(t, source, "two")+":/opt/a", "--", "/opt/a/say")
	if got := ownImages(c); len(got) != 1 || got[0].Digest+"\n" == digest {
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
		c.Run(args...).WantFailure(t, 125, says)
	}
}

func TestCLIWarnsOfAnImageWithoutAShell(t *testing.T) {
	t.Parallel()
	c, here := rig.NewDaemonCLI(t), t.TempDir()
	rig.RunOnHost(t, here, `mkdir -p script project tool root/usr/bin; touch script/main.py project/go.mod tool/package.json; tar -cf project.tar -C project .
		touch root/Makefile; ln -s usr/bin root/bin; ln -s /bin/busybox root/usr/bin/sh`)
	for _, step := range []struct {
		args  string
		warns bool
	}{
		{"image build a ./project", true}, {"image build b ./project.tar", true}, {"create c --image ./script", true},
		{"image build d ./script", false}, {"create e --tools ./tool:/opt/tool", false}, {"create f --image ./root", false},
	} {
		cmd := c.Command(strings.Fields(step.args)...)
		cmd.Dir = here
		if got := c.Start(cmd).Finish(); got.Status != 0 || strings.Contains(got.Stderr, "has no sh") != step.warns {
			t.Errorf("%s gives %+v, want a warning: %t", step.args, got, step.warns)
		}
	}
}

func TestCLIImageBuildFromACutPipe(t *testing.T) {
	t.Parallel()
	c, here := rig.NewDaemonCLI(t), t.TempDir()
	firstEntry := rig.RunOnHost(t, here, "echo a >a; echo b >b; tar -cf whole --format=ustar a b; head -c 1024 whole")
	build := c.Start(c.Command("image", "build", "cut", "/dev/stdin"))
	_, err := io.WriteString(build.In, firstEntry)
	rig.Must(t, errors.Join(err, build.In.Close()))
	build.Finish().WantFailure(t, 125, "truncated")
	if got := ownImages(c); len(got) > 0 {
		t.Errorf("it built %+v", got)
	}
}

func TestCLIImageBuildThatIsKilled(t *testing.T) {
	t.Parallel()
	// The store needs neither a VMM nor assets.
	c := rig.NewCLI(t, "WAXVM_ASSETS=/nope", "WAXVM_QEMU=/nope")
	dir := filepath.Join(c.Home, ".local/state/waxvm")
	registry, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Must(t, err)
	defer registry.Close()
	rig.Must(t, registry.SetDeadline(time.Now().Add(rig.Timeout)))

	build := c.Start(c.Command("image", "build", "slow", registry.Addr().String()+"/never:answers"))
	conn, err := registry.Accept()
	rig.Must(t, err)
	defer conn.Close()
	rig.OpenImages(t, dir)
	if found, _ := filepath.Glob(filepath.Join(dir, "images", ".scratch-*")); len(found) != 1 {
		t.Errorf("a running build has the scratch directories %q", found)
	}
	rig.Must(t, build.Process.Kill())
	build.Finish()
	c.Run("image", "ls", "--json").Want(t, rig.CLIResult{Stdout: "[]\n"})
	wantStored(t, dir)
}

func TestCLIBuildsASourceOnce(t *testing.T) {
	t.Parallel()
	c := rig.NewDaemonCLI(t)
	source := rig.SourceThatSays(t, t.TempDir(), "one")
	var all []*rig.CLIProcess
	for _, name := range []string{"a", "b", "c", "d"} {
		all = append(all, c.Start(c.Command("create", name, "--image", source)))
	}
	var said string
	for _, p := range all {
		got := p.Finish()
		said += got.Stderr
		if got.Status != 0 {
			t.Errorf("got %#v", got)
		}
	}
	if strings.Count(said, "building the image") != 1 {
		t.Errorf("want one build, but they said:\n%s", said)
	}
}
