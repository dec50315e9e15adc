//go:build linux

package images

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// addBaseWith stores the base image again in a state directory, with other settings.
func addBaseWith(t *testing.T, dir, name string, config imagefile.Config) {
	base, err := os.Open(filepath.Join(rig.AssetsDir, "base.img"))
	rig.Must(t, err)
	defer base.Close()
	info, err := base.Stat()
	rig.Must(t, err)
	const trailer = 4096
	_, err = rig.OpenImages(t, dir).Build(rig.Context(t), name, func(dst string) error {
		return rig.WriteImage(dst, io.LimitReader(base, info.Size()-trailer), config)
	})
	rig.Must(t, err)
}

func filesThatSay(text string) fixture.Files {
	return fixture.Files{"bin/": nil, "bin/say": []byte("#!/bin/sh\necho " + text + "\n")}
}

func TestImageSettingsAreTheDefaults(t *testing.T) {
	t.Parallel()
	ctx := rig.Context(t)
	addBaseWith(t, rig.SharedStateDir(t), "app", imagefile.Config{Env: []string{"A=1", "PATH=/opt/x/bin:/usr/bin"}, User: "1000:1000", WorkingDir: "/app"})
	rig.AddImage(t, rig.SharedStateDir(t), "on-path", filesThatSay("found"))
	s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: "app", Tools: []host.ToolDisk{{Image: "on-path", Path: "/opt/x"}}})
	root := s.As("root")
	const probe = "echo $A $(id -u) $(pwd)"

	rig.Must(t, root.Chmod(ctx, "/app", 0o777)) // the image has no /app, and no call has made it yet
	rig.Must(t, s.Mkdir(ctx, "sub", 0o755))
	rig.Must(t, s.WriteFile(ctx, "sub/draft", []byte("text\n"), 0o644))
	rig.Must(t, s.Rename(ctx, "sub/draft", "final"))
	rig.Must(t, s.Symlink(ctx, "final", "link"))
	rig.WantOutput(t, s, "stat -c %u:%g /app/final; readlink /app/link", "1000:1000\nfinal\n")
	if err := s.WriteFile(ctx, "/etc/mine", nil, 0o644); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("the image's user wrote to /etc: %v", err)
	}
	if text, err := fs.ReadFile(s.FS(ctx), "app/final"); string(text) != "text\n" {
		t.Errorf("the FS does not start at /: %q, %v", text, err)
	}

	for _, c := range []struct {
		name   string
		change func(*host.Cmd)
		want   string
	}{
		{"as it is", func(*host.Cmd) {}, "1 1000 /app"},
		{"a bare program", func(c *host.Cmd) { c.Args = []string{"say"} }, "found"},
		{"a relative directory", func(c *host.Cmd) { c.Dir = "sub" }, "1 1000 /app/sub"},
		{"its own settings", func(c *host.Cmd) { c.Env, c.User, c.Dir = []string{"A=2"}, "root", "/tmp" }, "2 0 /tmp"},
		{"a new shell", func(c *host.Cmd) { c.Shell, c.Args = "sh", []string{probe + "; cd sub; unset A"} }, "1 1000 /app"},
		{"that shell again", func(c *host.Cmd) { c.Shell, c.Args = "sh", []string{probe} }, "1000 /app/sub"},
	} {
		cmd := rig.Script(t, s, probe)
		c.change(cmd)
		if got := rig.Output(t, cmd); got != c.want+"\n" {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}

	rig.WantOutput(t, s, "mkfifo said", "")
	service := rig.Script(t, s, probe+" >/app/said")
	service.Service = "probe"
	rig.Must(t, service.Start())
	rig.WantOutput(t, s, "cat said", "1 1000 /app\n")

	rig.Must(t, root.RemoveAll(ctx, "/app"))
	rig.WantOutput(t, s, probe, "1 1000 /app\n")
}

// changeToolDisk is a script that tries to change the tool disk at /opt/a. It prints the name of each attempt that works.
const changeToolDisk = `
	attempt() { if sh -c "$2" 2>/dev/null; then echo "$1"; fi; }
	attempt read 'cat /opt/a/bin/say >/dev/null'
	attempt write 'echo x >>/opt/a/bin/say'
	attempt create 'touch /opt/a/new'
	attempt chmod 'chmod 0 /opt/a/bin/say'
	attempt remount 'mount -o remount,rw /opt/a'
	attempt remount-bind 'mount -o remount,bind,rw /opt/a'
	attempt devices 'mount -o remount,bind,ro,dev /opt/a'
	attempt nested 'unshare -Urm sh -c "mount --bind /opt/a /mnt && mount -o remount,bind,rw /mnt"'
	attempt device 'ls /dev/vd*'
	attempt mknod 'mknod /tmp/disk b $(tr : " " </sys/block/vdd/dev)'
	cat /sys/block/vdd/ro`

func TestToolDisks(t *testing.T) {
	t.Parallel()
	ctx, dir := rig.Context(t), rig.StateDir(t)
	first := rig.AddImage(t, dir, "harness", filesThatSay("one"))
	tools := []host.ToolDisk{{Image: "harness", Path: "/opt/a/"}, {Image: "tools", Path: "/lib/through-a-link"}}
	for _, path := range strings.Fields("/3 /4 /5 /6 /7 /8") { // as many as a session may have
		tools = append(tools, host.ToolDisk{Image: "harness", Path: path})
	}
	s := rig.Create(t, rig.OpenHost(t, host.Config{Dir: dir}), "tooled", host.Spec{Disk: 256 << 20, Tools: tools})

	rig.AddImage(t, dir, "harness", filesThatSay("two"))
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) { spec.Labels["other"] = "change" }))
	rig.WantOutput(t, s, "/opt/a/bin/say; /8/bin/say; stat -c %u:%g /opt/a/bin/say; ls /usr/lib/through-a-link/usr/bin/gdb",
		"one\none\n0:0\n/usr/lib/through-a-link/usr/bin/gdb\n")
	rig.WantOutput(t, s, changeToolDisk, "read\n1\n")
	if _, err := imagefile.Verify(ctx, rig.ImagePath(dir, first)); err != nil {
		t.Error(err)
	}

	rig.WantOutput(t, s, "echo mine >/file; ln -s /usr /link; ln -s /proc /astray; echo mine >/parent; mkdir /hidden; touch /hidden/kept", "")
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) {
		spec.Tools = nil
		for _, path := range strings.Fields("/file /link /astray/x /parent/x /hidden") {
			spec.Tools = append(spec.Tools, host.ToolDisk{Image: "harness", Path: path})
		}
	}))
	rig.WantOutput(t, s, "/4/bin/say", "one\n") // the guest has not read this disk before
	rig.Must(t, s.Sleep(ctx))
	if _, err := os.Stat(rig.ImagePath(dir, first)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the image that was swapped out is still stored: %v", err)
	}
	rig.WantOutput(t, s, "for at in /file /link /astray/x /parent/x /hidden; do $at/bin/say; done; cat /file.~1~ /parent.~1~; ls -A /opt/a",
		strings.Repeat("two\n", 5)+"mine\nmine\n")

	rig.WantOutput(t, s, "fallocate -l 1G /most 2>/dev/null; cat /dev/zero >/rest 2>/dev/null; sync; n=0; while mkdir /dir$n 2>/dev/null; do n=$((n+1)); done", "")
	rig.Must(t, s.Update(ctx, func(spec *host.Spec) {
		spec.Tools = []host.ToolDisk{{Image: "harness", Path: "/lib" + strings.Repeat("/no-room", 30)}, {Image: "harness", Path: "/hidden"}}
	}))
	rig.Must(t, s.Sleep(ctx))
	rig.WantOutput(t, s, "/hidden/bin/say; umount /hidden; ls /hidden; readlink /lib", "two\nkept\nusr/lib\n")
	logs, err := s.Logs(ctx)
	rig.Must(t, err)
	if !strings.Contains(string(logs.Console), "/no-room is left out") {
		t.Errorf("the console doesn't tell of the missing tool disk:\n%s", logs.Console)
	}
}
