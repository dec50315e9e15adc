//go:build linux && slow

package containers

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// run runs a script that must succeed, and returns its output. It allows for a guest that is emulated twice over.
func run(t *testing.T, s *host.Session, script string) string {
	t.Helper()
	cmd := s.Command(t.Context(), "sh", "-ec", script)
	cmd.Timeout, cmd.Stderr = 8*rig.Timeout, t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q printed %q: %v", script, output, err)
	}
	return string(output)
}

func wantOutput(t *testing.T, s *host.Session, script, want string) {
	t.Helper()
	if got := run(t, s, script); got != want {
		t.Errorf("%q printed %q, want %q", script, got, want)
	}
}

// askApp has the app run a script in its container, by way of its published port, and returns the script's output.
func askApp(t *testing.T, s *host.Session, script string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: s.DialContext, DisableKeepAlives: true}}
	response, err := client.Post("http://localhost:8000", "text/plain", strings.NewReader(script))
	rig.Must(t, err)
	defer response.Body.Close()
	output, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return string(output)
}

func wantFromApp(t *testing.T, s *host.Session, script, want string) {
	t.Helper()
	if got := askApp(t, s, script); got != want {
		t.Errorf("in the app, %q printed %q, want %q", script, got, want)
	}
}

const (
	// query starts a command that runs SQL on the service db.
	query = "/usr/lib/postgresql/*/bin/psql -h db -U postgres -qAtc "
	// awaitStack waits until the app answers, and reaches the database.
	awaitStack = `until [ "$(curl -s localhost:8000 -d "` + query + `'select 1'")" = 1 ]; do sleep 1; done`
)

func TestSlowCompose(t *testing.T) {
	spec := newUpstream(t).Spec
	spec.Image, spec.Dir = rig.DockerImage(t), "/srv/stack"
	spec.CPUs = rig.UnlessShort(2, 1) // an emulated machine has one
	s := rig.NewSession(t, rig.SharedHost(t), spec)
	rig.Must(t, s.Upload(rig.Context(t), "testdata/stack", "/srv", host.CopyOptions{}))
	wantOutput(t, s, "docker info -f '{{.Driver}}'", "overlay2\n")
	if testing.Short() { // emulated twice over, Docker takes longer to read its list of CAs than it allows for its first handshake
		run(t, s, "until docker pull "+rig.FilesHost+"/absent 2>&1 | tee /dev/stderr | grep -q 'unknown\\|not found'; do :; done")
	}
	run(t, s, "docker compose up --detach --quiet-pull >&2 || { docker compose logs >&2; exit 1; }\n"+awaitStack)

	t.Run("build", func(t *testing.T) {
		wantFromApp(t, s, "greet", "greetings\n")
		// The layers that the build added have the package, and nothing of the gateway's. Neither have the image's settings.
		wantOutput(t, s, `docker image inspect stack-app >/tmp/settings
			added=$(docker image inspect stack-app -f '{{.GraphDriver.Data.UpperDir}}:{{.GraphDriver.Data.LowerDir}}' | sed 's/:[^:]*$//; y/:/ /')
			grep -rlF -e 'echo greetings' -e "$(sed -n 2p /run/waxvm/ca.crt)" -e /dev/waxvm $added /tmp/settings | sed 's|.*/diff||'
			find $added -name '*waxvm*'`, "/usr/bin/greet\n")
	})
	t.Run("egress", func(t *testing.T) { checkEgress(t, s) })
	t.Run("preview", func(t *testing.T) { checkPreview(t, s) })
	t.Run("limits", func(t *testing.T) { checkLimits(t, s, "docker") })

	wantFromApp(t, s, query+`"create table t (w text); insert into t values ('kept')"`, "")
	const identify = query + "'select pg_postmaster_start_time()'; cut -d' ' -f22 /proc/1/stat"
	started := askApp(t, s, identify)
	rig.Pause(t, s)
	wantFromApp(t, s, identify, started)
	wantFromApp(t, s, "curl -sS https://"+rig.APIHost+"/hello", "hello\n")

	rig.Sleep(t, s)
	run(t, s, awaitStack) // Docker starts the stack again
	if askApp(t, s, identify) == started {
		t.Error("the stack has the same processes after a sleep")
	}
	wantFromApp(t, s, query+"'select w from t'", "kept\n")
	rig.Sleep(t, s)
	disks, _ := filepath.Glob(rig.SessionPath(rig.SharedStateDir(t)+"/throwaway/*", s.Name(), "disk.img"))
	rig.WantCleanDisk(t, strings.Join(disks, ""))
}

func checkEgress(t *testing.T, s *host.Session) {
	const fetch = "curl -sS https://" + rig.APIHost + "/hello"
	wantFromApp(t, s, fetch, "hello\n")
	wantFromApp(t, s, "curl -s https://other.example.com; echo $?", "6\n")
	wantOutput(t, s, "docker compose exec -T app "+fetch, "hello\n")
	r := rig.Try(t, rig.Script(t, s, "docker run --rm "+debianImage+" curl -s https://other.example.com"))
	if r.ExitCode != 6 || strings.Join(r.EgressDenied, " ") != "other.example.com" {
		t.Errorf("a container that fetches another name: %v, with the refusals %q", r.Result, r.EgressDenied)
	}
}

func checkPreview(t *testing.T, s *host.Session) {
	const base = "http://preview.localhost"
	handler, err := rig.SharedHost(t).PreviewHandler(base)
	rig.Must(t, err)
	preview, err := s.Preview(rig.Context(t), 8000, host.PreviewOptions{BaseURL: base})
	rig.Must(t, err)
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequestWithContext(rig.Context(t), http.MethodPost, preview.URL, strings.NewReader("greet")))
	if response.Body.String() != "greetings\n" {
		t.Errorf("the preview answered %d, %q", response.Code, response.Body)
	}
}

// checkLimits has an engine run a container that has limits, and then exceeds one of them.
func checkLimits(t *testing.T, s *host.Session, engine string) {
	wantOutput(t, s, engine+" run --rm --memory 64m --pids-limit 50 --cpus 0.5 "+debianImage+
		` sh -c 'cd /sys/fs/cgroup; cat memory.max pids.max cpu.max; tail /dev/zero; echo $?' || :`, "67108864\n50\n50000 100000\n137\n")
}
