//go:build linux && slow

package install

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waxvm/waxvm/test/internal/rig"
)

const (
	ordinaryUID    = 65534 // the user who installs, if the tests run as root
	releaseVersion = "v0.9.0"
)

// A release is the working tree as users would download it, with caches that spare them a full build.
type release struct {
	dir string   // readable by all; it holds the git repository "repo" and the module proxy "proxy"
	env []string // the environment of a user who has Go
}

// releaseScript makes the release's directory. The go command makes the module's zip, with git's URL redirected to "repo".
const releaseScript = `
	go mod download # strangers get modules from this cache, and "go get" wants those of other systems too
	git ls-files -zco --exclude-standard | tar -c --null -T - --ignore-failed-read | tar -xC "$1" --one-top-level=repo

	mkdir "$1/cache"
	share() { cp -Rl "$@" 2>/dev/null || cp -Rn "$@"; }
	for built in "$(kernel-config/build)" "$(dirname "$(kernel-config/build)")/config" "$(rootfs/stock/base)" "$(host/packaging/image-root)"; do
		copy=$1/cache/$(grep -o '[^/]*/[^/]*/[^/]*$' <<<"$built")
		mkdir -p "${copy%/*}" && share "$built" "$copy"
	done
	cp -Rl "$(go env GOCACHE)" "$1/go-build" 2>/dev/null || mkdir -p "$1/go-build" # which only saves time

	cd "$1/repo"
	export HOME=$1 GIT_ALLOW_PROTOCOL=file
	git config --global user.name Test && git config --global user.email test@example.com
	git config --global "url.file://$1/repo.insteadOf" https://github.com/waxvm/waxvm
	git init -q && git add -A && git commit -qm Release && git tag "$2"
	(cd / && GOMODCACHE=$1/fetched GOPROXY=direct GOSUMDB=off GOFLAGS=-modcacherw go mod download "github.com/waxvm/waxvm@$2")
	mv "$1/fetched/cache/download" "$1/proxy"
	mkdir "$1/modules"
	if ((EUID == 0)); then # but not the files that are links to root's own
		chown -R "$3" "$1/repo" && find "$1"/{go-build,modules} -type d -exec chown "$3" {} +
	fi`

func newRelease(t *testing.T) release {
	dir, err := os.MkdirTemp("", "waxvm-release-")
	rig.Must(t, err)
	t.Cleanup(func() {
		_ = exec.Command("chmod", "-R", "u+w", dir+"/modules").Run() // the go command leaves its directories read-only
		rig.Must(t, os.RemoveAll(dir))
	})
	rig.Must(t, os.Chmod(dir, 0o755))
	cmd := exec.CommandContext(rig.Context(t), "bash", "-euo", "pipefail", "-c", "umask 022"+releaseScript, "bash", dir, releaseVersion, strconv.Itoa(ordinaryUID))
	cmd.Dir, cmd.Stderr = rig.Root, t.Output()
	rig.Must(t, cmd.Run())

	modules, err := exec.Command("go", "env", "GOMODCACHE").Output()
	rig.Must(t, err)
	dependencies := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(string(bytes.TrimSpace(modules)), "cache/download"))))
	t.Cleanup(dependencies.Close)
	goProgram, err := exec.LookPath("go")
	rig.Must(t, err)
	return release{dir, []string{
		"PATH=" + filepath.Dir(goProgram) + ":" + defaultPath,
		"GOPROXY=file://" + dir + "/proxy," + dependencies.URL, "GOSUMDB=off", "GOTOOLCHAIN=local",
		"GOCACHE=" + dir + "/go-build", "GOMODCACHE=" + dir + "/modules",
		"GOFLAGS=-trimpath -tags=grpcnotrace", "CGO_ENABLED=0", // make builds with these flags, so the cache is warm
		"WAXVM_KERNEL_SOURCE=" + os.Getenv("WAXVM_KERNEL_SOURCE"), "WAXVM_DEBIAN_SOURCES=" + os.Getenv("WAXVM_DEBIAN_SOURCES"),
	}}
}

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// A user is an ordinary user with an empty home, outside the checkout. $RELEASE is the release's directory.
type user struct {
	t    *testing.T
	home string
	env  []string
}

func (r release) newUser(t *testing.T, env ...string) user {
	home, err := os.MkdirTemp(r.dir, "home-")
	rig.Must(t, err)
	if os.Geteuid() == 0 {
		rig.Must(t, os.Chown(home, ordinaryUID, ordinaryUID))
	}
	return user{t, home, append([]string{
		"HOME=" + home, "PATH=" + defaultPath, "RELEASE=" + r.dir, "VERSION_TAG=" + releaseVersion, "WAXVM_ACCEL=" + os.Getenv("WAXVM_ACCEL"),
	}, env...)}
}

// newBuilder returns a user who has Go, and a cache with the kernel and the images' tars, but no assets.
func (r release) newBuilder(t *testing.T) user {
	u := r.newUser(t, r.env...)
	u.ok(`mkdir .cache && cp -r "$RELEASE/cache" .cache/waxvm`)
	return u
}

func (u user) command(text string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(u.t), "bash", "-euo", "pipefail", "-c", text)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = u.env, u.home, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: ordinaryUID, Gid: ordinaryUID}
	}
	return cmd
}

// ok runs a script that must succeed and print all of these words, on either stream. It returns the script's output.
func (u user) ok(text string, words ...string) string {
	u.t.Helper()
	start := time.Now()
	printed, err := u.command(text).CombinedOutput()
	u.t.Logf("%.0fs: %s", time.Since(start).Seconds(), text)
	if err != nil {
		u.t.Fatalf("%v:\n%s", err, printed)
	}
	for _, word := range words {
		if !strings.Contains(string(printed), word) {
			u.t.Errorf("it didn't print %q:\n%s", word, printed)
		}
	}
	return string(printed)
}

// wantGuestRuns checks that the waxvm at a path finds its own assets and boots a guest.
func (u user) wantGuestRuns(waxvm string) {
	u.t.Helper()
	if got := u.ok(waxvm+" run -- uname -a", "Linux ", " 6.12.", "GNU/Linux\n"); strings.Contains(got, "assets") {
		u.t.Errorf("it warns about its assets:\n%s", got)
	}
	u.ok(waxvm+" version", "waxvm "+releaseVersion+" ")
}
