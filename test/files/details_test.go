//go:build linux

package files

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

func TestPrivilegedView(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "echo old >kept; chown 56:78 kept; chmod 400 kept; chmod 700 .")
	plain := s.As("12:34")
	privileged := plain.Privileged()
	rig.Must(t, privileged.MkdirAll(ctx, dir+"/a/b", 0o755))
	rig.Must(t, s.Privileged().As("12:34").WriteFile(ctx, dir+"/a/b/f", []byte("new"), 0o644))
	rig.Must(t, privileged.WriteFile(ctx, dir+"/kept", []byte("new"), 0o644))
	rig.Must(t, privileged.Symlink(ctx, "kept", dir+"/link"))
	rig.Must(t, privileged.SetXattr(ctx, dir+"/kept", "user.a", "b"))
	local := filepath.Join(t.TempDir(), "copied")
	rig.Must(t, os.WriteFile(local, nil, 0o600))
	rig.Must(t, privileged.Upload(ctx, local, dir, host.CopyOptions{}))
	rig.WantOutput(t, s, "cd "+dir+"; stat -c %u:%g a a/b a/b/f link copied kept", strings.Repeat("12:34\n", 5)+"56:78\n")
	file, err := privileged.Open(ctx, dir+"/kept")
	rig.Must(t, err)
	rig.Must(t, file.Close())

	// Each operation leaves an idle helper, which the next operation would reuse if it could.
	for range 2 {
		rig.WantGuestFile(t, privileged, dir+"/kept", "new")
		wantError(t, rig.ErrOf(plain.ReadFile(ctx, dir+"/kept")), fs.ErrPermission)
	}
	rig.WantOutput(t, privileged, "id -u; ls "+dir+" 2>/dev/null || echo refused", "12\nrefused\n")
	rig.Must(t, privileged.RemoveAll(ctx, dir))
}

func TestInspect(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s,
		"mkdir d; cd d; echo text >f; chown daemon:4321 f; chmod 640 f; ln -s f link; ln -s no dangling; ln -s .. up; ln -s d ../alias")
	rig.Must(t, s.SetXattr(ctx, dir+"/d/link", "user.odd", "\xff\x00"))
	rig.Must(t, s.SetXattr(ctx, dir+"/d/f", "user.empty", ""))
	describe := func(d host.FileDetails) string {
		return fmt.Sprintf("%s %v %s:%s %q %v %q", d.Name(), d.Mode(), d.Owner, d.Group, d.Target, d.TargetMode, d.Xattrs)
	}
	entries, err := s.InspectDir(ctx, dir+"/alias")
	rig.Must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, describe(entry))
		if alone, err := s.Inspect(ctx, dir+"/d/"+entry.Name()); err != nil || describe(alone) != describe(entry) {
			t.Errorf("Inspect differs from InspectDir for %s: %v, %v", describe(entry), alone, err)
		}
	}
	if want := []string{
		`dangling Lrwxrwxrwx root:root "no" L--------- map[]`,
		`f -rw-r----- daemon:4321 "" ---------- map["user.empty":"" "user.odd":"\xff\x00"]`,
		`link Lrwxrwxrwx root:root "f" -rw-r----- map[]`,
		`up Lrwxrwxrwx root:root ".." drwxr-xr-x map[]`,
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	wantError(t, rig.ErrOf(s.Inspect(ctx, dir+"/no")), fs.ErrNotExist)
	wantError(t, rig.ErrOf(s.InspectDir(ctx, dir+"/d/f")), syscall.ENOTDIR)

	rig.Must(t, s.Chmod(ctx, dir+"/d", 0o744))
	if entries, err := s.As("nobody").InspectDir(ctx, dir+"/d"); err != nil || len(entries) != 4 || entries[1].Owner != "" {
		t.Errorf("a directory that can be listed but not searched gave %v, %v", entries, err)
	}
}

func TestXattrs(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, file := rig.Context(t), "/dev/shm/xattrs" // ext4 has no room for large values
	rig.Must(t, s.WriteFile(ctx, file, nil, 0o644))
	largest := strings.Repeat("v", 64<<10)
	wantError(t, s.SetXattr(ctx, file, "user.a", largest+"v"), syscall.E2BIG)
	wantError(t, s.SetXattr(ctx, file, "user."+largest, ""), syscall.ERANGE)
	wantError(t, s.As("nobody").SetXattr(ctx, file, "user.a", ""), fs.ErrPermission)
	wantError(t, s.RemoveXattr(ctx, file, "user.a"), syscall.ENODATA)
	rig.Must(t, s.SetXattr(ctx, file, "user.a", largest))
	rig.Must(t, s.SetXattr(ctx, file, "user.b", largest))
	if details, err := s.Inspect(ctx, file); err != nil || len(details.Xattrs) != 1 {
		t.Errorf("got %d attributes and %v, want the one that fits", len(details.Xattrs), err)
	}
	rig.Must(t, s.RemoveXattr(ctx, file, "user.a"))
	if details, err := s.Inspect(ctx, file); err != nil || !maps.Equal(details.Xattrs, map[string]string{"user.b": largest}) {
		t.Errorf("got %.20q and %v, want only user.b", details.Xattrs, err)
	}
	rig.Must(t, s.Remove(ctx, file))
	wantError(t, s.SetXattr(ctx, rig.GuestTempDir(t, s), "user.a", largest[:4<<10]), syscall.ENOSPC)
}

func TestLookupUser(t *testing.T) {
	s := rig.SharedSession(t)
	ctx := rig.Context(t)
	for name, want := range map[string]host.User{
		"":          {Name: "root", Home: "/root"},
		"daemon":    {Name: "daemon", UID: 1, GID: 1, Home: "/usr/sbin"},
		"1:34":      {Name: "daemon", UID: 1, GID: 34, Home: "/usr/sbin"},
		"4321:root": {Name: "4321", UID: 4321, Home: "/"},
	} {
		if got, err := s.As(name).LookupUser(ctx); err != nil || got != want {
			t.Errorf("%q is %+v (%v), want %+v", name, got, err, want)
		}
	}
	for _, unknown := range []*host.Session{s.As("stranger"), s.As("stranger").Privileged(), s.As("root:strangers")} {
		for _, err := range []error{
			rig.ErrOf(unknown.LookupUser(ctx)),
			rig.ErrOf(unknown.Stat(ctx, "/")),
			rig.ErrOf(unknown.ReadFile(ctx, "/etc/passwd")),
			rig.ErrOf(unknown.InspectDir(ctx, "/")),
			rig.ErrOf(unknown.Watch(ctx, "/", host.WatchOptions{})),
			unknown.WriteFile(ctx, "/tmp/never", nil, 0o644),
			unknown.SetXattr(ctx, "/tmp", "user.a", ""),
			unknown.Download(ctx, "/etc/passwd", t.TempDir(), host.CopyOptions{}),
			unknown.Upload(ctx, t.TempDir(), "/tmp/never", host.CopyOptions{}),
		} {
			wantError(t, err, host.ErrUnknownUser)
			wantError(t, err, fs.ErrInvalid)
		}
	}
}

func TestDiskSpace(t *testing.T) {
	s := rig.SharedSession(t)
	ctx, dir := rig.Context(t), rig.GuestDirWith(t, s, "mkdir m; mount -t tmpfs -o size=4m none m; head -c 1M /dev/zero >m/f")
	if got, err := s.DiskSpace(ctx, dir+"/m/f"); err != nil || got != (host.DiskSpace{Total: 4 << 20, Used: 1 << 20, Available: 3 << 20}) {
		t.Errorf("got %+v, %v", got, err)
	}
	root, err := s.DiskSpace(ctx, "/")
	rig.Must(t, err)
	rig.WantOutput(t, s, "umount "+dir+"/m; echo $(($(stat -f -c '%b * %S' /)))", fmt.Sprintln(root.Total))
	wantError(t, rig.ErrOf(s.DiskSpace(ctx, dir+"/no")), fs.ErrNotExist)
}
