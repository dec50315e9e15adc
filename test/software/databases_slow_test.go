//go:build linux && slow

package software

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/moby/sys/user"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A database describes an image that is laid out like the server's official one. It has an empty data directory, a
// directory under /run for the socket, a locale, and an entry point that starts as root.
type database struct {
	user            string
	dataDir, runDir string
	runMode         int64
	env             []string
	initialize      string // fills the data directory
	server          string
	ready           string // in the server's log
	write, read     string // a client on the Unix socket, and one on TCP
	want            string
}

var databases = []database{
	{
		user: "mysql", dataDir: "var/lib/mysql", runDir: "run/mysqld", runMode: 0o1777,
		env:        []string{"LANG=C.UTF-8"},
		initialize: "mariadb-install-db --auth-root-authentication-method=normal --skip-test-db",
		server:     "mariadbd", ready: "ready for connections",
		write: `mariadb -e "create database d; create table d.t (w text) engine InnoDB; insert into d.t values ('Z'), ('é')"`,
		read:  `mariadb -h 127.0.0.1 -Ne "select upper(w) from d.t order by w"`,
		want:  "É\nZ\n",
	},
	{
		user: "postgres", dataDir: "var/lib/postgresql/data", runDir: "run/postgresql", runMode: 0o3777,
		env:        []string{"LANG=en_US.utf8", "PGDATA=/var/lib/postgresql/data"},
		initialize: "/usr/lib/postgresql/*/bin/initdb",
		server:     "/usr/lib/postgresql/*/bin/postgres", ready: "ready to accept connections",
		write: `psql -U postgres -c "create table t (w text); insert into t values ('Z'), ('é')"`,
		read:  `psql -U postgres -h localhost -Atc "select upper(w) from t order by w"`,
		want:  "É\nZ\n",
	},
}

// entryPoint doesn't create the directory under /run, so the server needs the image's.
const entryPoint = `#!/bin/sh -e
if [ $(id -u) = 0 ]; then
	chown -R %[1]s /%[2]s /var/%[3]s
	chmod 700 /%[2]s
	exec gosu %[1]s "$0"
fi
[ "$(ls /%[2]s)" ] || %[4]s
exec %[5]s
`

func TestSlowDatabases(t *testing.T) {
	debian := rig.DebianWith(t, "gosu", "locales", "mariadb-server", "postgresql")
	unpacked := t.TempDir()
	rig.RunOnHost(t, unpacked, "tar -xf '"+debian+`' ./etc/passwd ./usr/share/i18n && mkdir -p add/usr/lib/locale &&
		I18NPATH=usr/share/i18n localedef -i en_US -f UTF-8 add/usr/lib/locale/en_US.utf8`)
	for _, d := range databases {
		t.Run(d.user, func(t *testing.T) {
			rig.BuildImage(t, rig.SharedStateDir(t), d.user, dockerArchive(t, d.env, debian, d.layer(t, unpacked)))
			s := rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: d.user})
			d.start(t, s)
			rig.Output(t, rig.Script(t, s, d.write))
			rig.WantOutput(t, s, d.read, d.want)
			rig.Sleep(t, s)
			d.start(t, s)
			rig.WantOutput(t, s, d.read, d.want)
		})
	}
}

// start runs the entry point, and waits until the server is ready.
func (d database) start(t *testing.T, s *host.Session) {
	server := s.Command(t.Context(), "sh", "-c", "exec entrypoint 2>&1")
	log := rig.StartReading(t, server)
	rig.ReadUntil(t, log, d.ready)
	go func() {
		_, _ = io.Copy(io.Discard, log)
		_ = server.Wait() // a sleep ends the server
	}()
}

// layer returns the path of the image's own layer. The directory unpacked has Debian's etc/passwd, and files to add.
func (d database) layer(t *testing.T, unpacked string) string {
	users, err := user.ParsePasswdFileFilter(filepath.Join(unpacked, "etc/passwd"), func(u user.User) bool { return u.Name == d.user })
	if err != nil || len(users) != 1 {
		t.Fatalf("Debian has %d users named %s: %v", len(users), d.user, err)
	}
	uid, gid := users[0].Uid, users[0].Gid
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	rig.Must(t, w.AddFS(os.DirFS(filepath.Join(unpacked, "add"))))
	rig.Must(t, fixture.WriteEntries(w, []fixture.Entry{
		{Header: tar.Header{Name: d.dataDir + "/", Mode: 0o1777, Uid: uid, Gid: gid}},
		{Header: tar.Header{Name: d.dataDir + "/.wh..wh..opq"}}, // drops any data that the package has made
		{Header: tar.Header{Name: d.runDir + "/", Mode: d.runMode, Uid: uid, Gid: gid}},
		{Header: tar.Header{Name: "usr/local/bin/entrypoint", Mode: 0o755}, Content: fmt.Sprintf(entryPoint, d.user, d.dataDir, d.runDir, d.initialize, d.server)},
	}))
	path := filepath.Join(t.TempDir(), "layer.tar")
	rig.Must(t, os.WriteFile(path, layer.Bytes(), 0o644))
	return path
}

// dockerArchive returns a directory that holds an image of these layers, as docker save writes it.
func dockerArchive(t *testing.T, env []string, layers ...string) string {
	dir := t.TempDir()
	var names, digests []string
	for _, path := range layers {
		layer, err := os.Open(path)
		rig.Must(t, err)
		defer layer.Close()
		name := fmt.Sprint(len(names), ".tar")
		copied, err := os.Create(filepath.Join(dir, name))
		rig.Must(t, err)
		defer copied.Close()
		digest := sha256.New()
		rig.Must(t, rig.ErrOf(io.Copy(io.MultiWriter(copied, digest), layer)))
		names, digests = append(names, name), append(digests, fmt.Sprintf("sha256:%x", digest.Sum(nil)))
	}
	type object = map[string]any
	for name, value := range map[string]any{
		"manifest.json": []object{{"Config": "config.json", "Layers": names}},
		"config.json": object{
			"os": "linux", "architecture": runtime.GOARCH,
			"config": object{"Env": env}, "rootfs": object{"type": "layers", "diff_ids": digests},
		},
	} {
		text, err := json.Marshal(value)
		rig.Must(t, err)
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), text, 0o644))
	}
	return dir
}
