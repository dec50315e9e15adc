//go:build linux

package ociruntime

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]command{
		"--root /r create --bundle /b --pid-file /p id": {verb: "create", global: []string{"--root", "/r"}, bundle: "/b", id: "id"},
		"--log=/l run --bundle=/b --keep id":            {verb: "run", global: []string{"--log=/l"}, bundle: "/b", id: "id"},
		"run -b /b run":                                 {verb: "run", global: []string{}, bundle: "/b", id: "run"},
		"create id":                                     {verb: "create", global: []string{}, bundle: ".", id: "id"},
		"exec --process /p --detach id":                 {verb: "exec", global: []string{}, bundle: ".", process: "/p", id: "id"},
		"--root /r delete --force id":                   {},
		"--version":                                     {},
	} {
		if got := parse(strings.Fields(line)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("--root /r create --bundle /b id")
	f.Add("exec --process")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if c := parse(args); c.verb != "" && (args[len(c.global)] != c.verb || c.bundle == "") {
			t.Errorf("%q gave %+v", args, c)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBundle returns a bundle with these files. $HERE in a file stands for the bundle's path.
func newBundle(t *testing.T, files map[string]string) string {
	bundle := t.TempDir()
	for name, text := range files {
		path := filepath.Join(bundle, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(strings.ReplaceAll(text, "$HERE", bundle)), 0o644))
	}
	return bundle
}

// wantFile checks the contents of the file that a variable names in a container.
func wantFile(t *testing.T, bundle string, env []string, variable, want string) {
	t.Helper()
	name, isOurs := strings.CutPrefix(lookUp(env, variable), mountPoint)
	if got, err := os.ReadFile(filepath.Join(bundle, trustDir, name)); !isOurs || string(got) != want {
		t.Errorf("%s is %q, which holds %q (%v), want %q", variable, lookUp(env, variable), got, err, want)
	}
}

func TestContainerKeepsWhatItTrusts(t *testing.T) {
	bundle := newBundle(t, map[string]string{
		"config.json": `{"root": {"path": "rootfs"}, "future": 18446744073709551615,
			"process": {"cwd": "/", "env": ["GIT_SSL_CAINFO=/own.pem", "CURL_CA_BUNDLE=/volume/ca.pem", "DENO_CERT=/later.pem"]},
			"mounts": [{"destination": "/volume", "source": "$HERE/volume", "uidMappings": []}]}`,
		"rootfs/real.pem": "system", "rootfs/own.pem": "own", "rootfs/volume/ca.pem": "hidden", "volume/ca.pem": "mounted",
		"rootfs/etc/ssl/certs/.keep": "", "process.json": `{"env": ["SSL_CERT_FILE=/chosen.pem", "GIT_SSL_CAINFO=/own.pem"]}`,
	})
	must(t, os.Symlink("/real.pem", bundle+"/rootfs/etc/ssl/certs/ca-certificates.crt"))
	defer unix.Umask(unix.Umask(0o077))
	must(t, errors.Join(prepareContainer(bundle, "CA"), prepareContainer(bundle, "CA")))

	var c container
	must(t, readJSON(bundle+"/config.json", &c))
	for variable, want := range map[string]string{
		"SSL_CERT_FILE": "system\nCA", "GIT_SSL_CAINFO": "own\nCA", "CURL_CA_BUNDLE": "mounted\nCA", "NODE_EXTRA_CA_CERTS": "\nCA",
		"APT_CONFIG": "\nAcquire::https::CAInfo \"" + lookUp(c.Process.Env, "SSL_CERT_FILE") + "\";\n",
	} {
		wantFile(t, bundle, c.Process.Env, variable, want)
	}
	if !slices.Contains(c.Process.Env, "DENO_CERT=/later.pem") || lookUp(c.Process.Env, "JAVA_TOOL_OPTIONS") != "" {
		t.Errorf("the variables are %q, want DENO_CERT as it was, and none for Java", c.Process.Env)
	}
	if len(c.Mounts) != 2 || c.Mounts[1].Destination != mountPoint {
		t.Fatalf("the mounts are %+v", c.Mounts)
	}
	if info, err := os.Stat(c.Mounts[1].Source); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the mount's source is %v (%v), want a directory that all can read", info, err)
	}
	text, _ := os.ReadFile(bundle + "/config.json")
	for _, kept := range []string{"18446744073709551615", "uidMappings", `"cwd"`} {
		if !strings.Contains(string(text), kept) {
			t.Errorf("the configuration has lost %s", kept)
		}
	}

	var process struct{ Env []string }
	must(t, trustInProcess(bundle+"/process.json", bundle))
	must(t, readJSON(bundle+"/process.json", &process))
	wantFile(t, bundle, process.Env, "GIT_SSL_CAINFO", "own\nCA")
	if got := lookUp(process.Env, "SSL_CERT_FILE"); got != "/chosen.pem" {
		t.Errorf("a process's own choice became %q", got)
	}
}

// Builds read untrusted images, whose links must not bring the session's files into the container.
func TestLinksStayInTheImage(t *testing.T) {
	bundle := newBundle(t, map[string]string{"private": "private", "rootfs/.keep": ""})
	root := bundle + "/rootfs"
	must(t, errors.Join(os.Symlink(bundle+"/private", root+"/absolute"), os.Symlink("../private", root+"/relative"), unix.Mkfifo(root+"/fifo", 0o600)))
	var c container
	c.Root.Path = root
	for _, name := range []string{"/absolute", "/relative", "/../private", "/fifo"} {
		if got := c.readFile(name); got != nil {
			t.Errorf("%s holds %q", name, got)
		}
	}
}

func TestWithoutEgressOnlyMountsChange(t *testing.T) {
	bundle := newBundle(t, map[string]string{"process.json": "{}", "config.json": `{"process": {},
		"mounts": [{"source": "/proc", "options": ["bind", "ro"]}, {"source": "/proc", "options": ["bind"]}]}`})
	must(t, prepare("runc", command{verb: "create", bundle: bundle}, bundle+"/no-authority"))
	must(t, trustInProcess(bundle+"/process.json", bundle))
	var (
		c    container
		proc unix.Statfs_t
	)
	must(t, errors.Join(readJSON(bundle+"/config.json", &c), unix.Statfs("/proc", &proc)))
	if len(c.Process.Env) > 0 || len(c.Mounts) != 2 || len(c.Mounts[1].Options) != 1 ||
		slices.Contains(c.Mounts[0].Options, "nodev") != (proc.Flags&unix.ST_NODEV != 0) {
		t.Errorf("the configuration is now %+v", c)
	}
	if process, _ := os.ReadFile(bundle + "/process.json"); string(process) != "{}" {
		t.Errorf("the process is now %s", process)
	}
}
