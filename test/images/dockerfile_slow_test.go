//go:build linux && slow

package images

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A project is a context, and a host that builds it as the image "app". A build has no time limit but the test's.
type project struct {
	t    *testing.T
	host *host.Host
	dir  string
}

func newProject(t *testing.T) project {
	return project{t, rig.OpenHost(t, host.Config{Egress: fixture.Gateway(), BuildStock: fixture.BuildStock}), t.TempDir()}
}

func (p project) write(name, text string) {
	rig.Must(p.t, os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644))
}

// try builds a Dockerfile, and returns its log.
func (p project) try(ctx context.Context, dockerfile string, opts imagebuild.Options) (string, error) {
	var log strings.Builder
	opts.Context, opts.Dockerfile = p.dir, filepath.Join(p.t.TempDir(), "Dockerfile")
	if opts.Log == nil {
		opts.Log = &log
	}
	if err := os.WriteFile(opts.Dockerfile, []byte(dockerfile), 0o644); err != nil {
		return "", err
	}
	_, err := imagebuild.Build(ctx, p.host, "app", opts)
	p.t.Logf("%s%v", &log, err)
	return log.String(), err
}

func (p project) build(dockerfile string, opts imagebuild.Options) string {
	p.t.Helper()
	log, err := p.try(p.t.Context(), dockerfile, opts)
	rig.Must(p.t, err)
	return log
}

func (p project) fail(dockerfile string, opts imagebuild.Options) *imagebuild.StepError {
	p.t.Helper()
	_, err := p.try(p.t.Context(), dockerfile, opts)
	failure, ok := errors.AsType[*imagebuild.StepError](err)
	if !ok {
		p.t.Fatalf("got %v, want a step's failure", err)
	}
	return failure
}

// inspect returns a session that has the image at /built.
func (p project) inspect() *host.Session {
	return rig.NewSession(p.t, p.host, host.Spec{Tools: []host.ToolDisk{{Image: "app", Path: "/built"}}})
}

// names maps the store's names to their digests.
func (p project) names() map[string]string {
	all, err := p.host.Images().List()
	rig.Must(p.t, err)
	names := map[string]string{}
	for _, image := range all {
		if image.Name != "" {
			names[image.Name] = image.Digest
		}
	}
	return names
}

func (p project) wantNoSession() {
	p.t.Helper()
	if left, err := p.host.List(p.t.Context()); len(left) > 0 || err != nil {
		p.t.Errorf("the build has left %+v (%v)", left, err)
	}
}

func wantSays(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error lacks %q: %v", phrase, err)
		}
	}
}

var cachedStep = regexp.MustCompile(`(?m)^step \d+ of \d+, line (\d+): .*\n  from the cache$`)

// wantCached checks which lines of a Dockerfile came from the cache.
func wantCached(t *testing.T, log, want string) {
	t.Helper()
	var lines []string
	for _, match := range cachedStep.FindAllStringSubmatch(log, -1) {
		lines = append(lines, match[1])
	}
	if got := strings.Join(lines, " "); got != want {
		t.Errorf("the lines %q came from the cache, want %q:\n%s", got, want, log)
	}
}

func TestSlowDockerfileFailures(t *testing.T) {
	t.Parallel()
	p, upstream := newProject(t), rig.NewUpstream(t)
	_, err := p.host.Images().Build(t.Context(), "app", func(dst string) error { return fixture.Disk(t.Context(), dst, filesThatSay("old")) })
	rig.Must(t, err)
	before := p.names()
	opts := imagebuild.Options{Guest: upstream.Spec}
	opts.Guest.Secrets[0].Value = "the-real-value"
	const start = `FROM base AS fetch
RUN --mount=type=secret,id=TOKEN curl -fsS -H "Authorization: $(cat /run/secrets/TOKEN)" https://` + rig.APIHost + `/auth >/seen \
  && cp /run/secrets/TOKEN /token
`
	failure := p.fail(start+"# a comment\nRUN seq 100; printf '\\033]0;title\\a'; curl -sS https://other.example.com\n", opts)
	if failure.Line != 5 || !slices.Equal(failure.EgressDenied, []string{"other.example.com"}) || strings.Contains(failure.Output, " 50\n") {
		t.Errorf("got %+v", failure)
	}
	wantSays(t, failure, "line 5", "exit status 6", "  100\n", `\x1b]0;title\acurl: (6)`)
	if diff := cmp.Diff(before, p.names()); diff != "" {
		t.Errorf("the failed build has changed the store: %s", diff)
	}
	p.wantNoSession()
	cache, err := p.host.Snapshot(t.Context(), imagebuild.CacheSnapshot("app"))
	if spec := cache.Spec; err != nil || len(spec.Allow)+len(spec.Secrets)+len(spec.ConnectTo)+len(spec.UpstreamCA) > 0 {
		t.Errorf("the cache has kept the egress policy: %+v (%v)", spec, err)
	}

	outside := filepath.Join(t.TempDir(), "outside")
	rig.Must(t, errors.Join(os.WriteFile(outside, []byte("private"), 0o644), os.Symlink(outside, p.dir+"/link"), os.Symlink("/etc", p.dir+"/etc")))
	for _, name := range []string{"link", "etc/passwd"} {
		rig.WantWords(t, p.fail(start+"COPY "+name+" /\n", imagebuild.Options{}), "line 4", "no such file")
	}

	// This build has no egress, so it works only if the failed builds have left their steps in the cache.
	log := p.build(start+"FROM scratch\nCOPY --from=fetch /seen /token /\n", imagebuild.Options{})
	wantCached(t, log, "2")
	rig.WantOutput(t, p.inspect(), `cat /built/seen; grep -Ec '0{24}' /built/token`, "the-real-value\n1\n")
}

func TestSlowDockerfileCacheIsNeverStale(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	dockerfile := func(word, between string) string {
		return `FROM base AS first
ARG UNUSED=1
RUN <<END
echo ` + word + ` >/word
END
FROM base AS second
RUN --mount=from=first,target=/first test -z "` + between + `" && cp /first/word /word
FROM scratch
COPY --from=second /word /
`
	}
	p.build(dockerfile("old", ""), imagebuild.Options{})
	wantSays(t, p.fail(dockerfile("new", "a mistake"), imagebuild.Options{}), "line 7")
	wantCached(t, p.build(dockerfile("new", ""), imagebuild.Options{}), "2 3")
	rig.WantOutput(t, p.inspect(), "cat /built/word", "new\n")

	p.write("file", "text")
	small := func(mode string) string {
		return "FROM scratch\nENV A=1\nCOPY --link --chmod=" + mode + " file /\nENV B=2\n"
	}
	p.build(small("600"), imagebuild.Options{})
	wantCached(t, p.build(small("755"), imagebuild.Options{}), "2")
	rig.WantOutput(t, p.inspect(), "stat -c %a /built/file", "755\n")
	wantCached(t, p.build(small("755"), imagebuild.Options{RerunFrom: 4}), "2 3")
	wantCached(t, p.build(small("755"), imagebuild.Options{NoCache: true}), "")
}

func TestSlowDockerfileBuildsAtOnce(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.write("file", "text")
	const start = "FROM scratch\nCOPY file /\n"
	p.build(start, imagebuild.Options{})
	var builds sync.WaitGroup
	for _, word := range []string{"one", "two"} {
		builds.Go(func() {
			if _, err := p.try(t.Context(), start+"ENV WORD="+word, imagebuild.Options{}); err != nil {
				t.Error(err)
			}
		})
	}
	builds.Wait()
	before := p.names()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelWhenRunning := rig.WriterFunc(func(line []byte) (int, error) {
		if string(line) == "  running\n" {
			cancel()
		}
		return len(line), nil
	})
	if _, err := p.try(ctx, "FROM base\nRUN echo running; sleep infinity\n", imagebuild.Options{Log: cancelWhenRunning}); !errors.Is(err, context.Canceled) {
		t.Errorf("a canceled build: %v", err)
	}
	p.wantNoSession()
	if diff := cmp.Diff(before, p.names()); diff != "" || len(before) != 3 {
		t.Errorf("the store has %v: %s", before, diff)
	}
	wantCached(t, p.build(start, imagebuild.Options{}), "2")

	refuse := func(string) (rootfs.Login, error) { return rootfs.Login{}, fs.ErrPermission }
	if err := p.fail("FROM 127.0.0.1:1/app\n", imagebuild.Options{Login: refuse}); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a registry that is not allowed: %v", err)
	}
	wantSays(t, p.fail("FROM stock:base,suite=x,mirror=http://127.0.0.1:1\n", imagebuild.Options{}), "no options")
}

// This host has no Config.BuildStock, so its client makes the stock images.
func TestSlowDockerfileKeepsItsBasesSettings(t *testing.T) {
	t.Parallel()
	dir := rig.StateDir(t)
	p := project{t, rig.OpenHost(t, host.Config{Dir: dir}), t.TempDir()}
	addBaseWith(t, dir, "sized", imagefile.Config{Init: "/sbin/init", CPUs: 3, Env: []string{"PATH=/bin"}, Cmd: []string{"old"}})
	p.build("FROM sized AS first\nFROM first\nENV A=1\nUSER agent\nENTRYPOINT [\"new\"]\n", imagebuild.Options{})
	image, err := p.host.Images().Get(t.Context(), "app")
	rig.Must(t, err)
	want := &imagefile.Config{
		Architecture: runtime.GOARCH, Init: "/sbin/init", CPUs: 3, Env: []string{"PATH=/bin", "A=1"}, User: "agent", Entrypoint: []string{"new"},
	}
	if diff := cmp.Diff(want, image.Config, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}
