package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/rootfs"
)

func TestBuildsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newBuilds()
		var started []*build
		for _, template := range []string{"a", "a", "b", "c"} {
			b := &build{id: newUUID(), template: template}
			started = append(started, b)
			err := errors.Join(all.add("p", b), all.start("p", b, func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			}, func() {}))
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
		}
		wantStates := func(want ...string) {
			t.Helper()
			synctest.Wait()
			all.mu.Lock()
			defer all.mu.Unlock()
			for i, b := range started {
				if got := fmt.Sprint(b.status, " ", b.isRunning, " ", b.failure); !strings.Contains(got, want[i]) {
					t.Errorf("build %d is %q, want %q", i, got, want[i])
				}
			}
		}
		wantStates("building true", "building false", "building true", "building false")
		time.Sleep(buildTimeout - time.Minute)
		wantStates("over 1h", "building true", "over 1h", "building true")
		all.close()
		wantStates("over 1h", "is stopping", "over 1h", "is stopping")
	})
}

func TestABuildsLogHasLimits(t *testing.T) {
	var log buildLog
	w := &printable.LineWriter{Limit: maxLogLine, Print: func(line string) { log.printf("%s", line) }}
	fmt.Fprint(w, "one \x1b", "[2J\n\n", strings.Repeat(strings.Repeat("a", 3000)+"\n", 1000))
	first, last := log.from(0), log.from(len(log.entries)-1)
	if len(first) != maxLogPage || first[0].Message != `one \x1b[2J` || len(first[1].Message) != maxLogLine {
		t.Errorf("the log starts with %d entries, and with %q", len(first), first[0].Message)
	}
	if len(log.entries) > maxLogBytes/maxLogLine || last[0].Level != "warn" || len(log.from(1<<30)) != 0 {
		t.Errorf("the log has %d entries, and ends with %+v", len(log.entries), last)
	}
}

func TestUploadsMakeWayForNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &uploads{dir: t.TempDir(), byProject: map[string][]*upload{}}
		has := func(hash string) bool {
			found, _ := u.use("p", hash, func(*upload) error { return nil })
			return found
		}
		for _, hash := range []string{"a", "b", "c", "c"} {
			if err := u.receive("p", hash, strings.NewReader("12345"), 5); err != nil {
				t.Fatal(err)
			}
		}
		if u.receive("p", "cut", strings.NewReader("1234"), 5) == nil || has("cut") || !has("a") {
			t.Error("an upload that was cut short has counted")
		}
		if err := u.reserve("p", &upload{size: maxUploadBytes - 10}); err != nil {
			t.Fatal(err)
		}
		files, _ := os.ReadDir(u.dir)
		if got := []bool{has("a"), has("b"), has("c")}; !slices.Equal(got, []bool{true, false, true}) || len(files) != 2 {
			t.Errorf("the project has %v, in %d files", got, len(files))
		}
		if u.reserve("p", &upload{size: 11}) == nil || u.reserve("other", &upload{size: 11}) != nil {
			t.Error("an upload in progress doesn't count against its own project alone")
		}
	})
}

func TestABuildsUploadsKeepTheirRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &uploads{dir: t.TempDir(), byProject: map[string][]*upload{}}
		receive := func() error { return u.receive("p", "a", strings.NewReader("12345"), 5) }
		if err := receive(); err != nil {
			t.Fatal(err)
		}
		release, err := u.hold("p", "a", t.TempDir()+"/link")
		if err = errors.Join(err, receive()); err != nil { // which replaces the upload that is held
			t.Fatal(err)
		}
		whole := &upload{size: maxUploadBytes}
		if u.reserve("p", whole) == nil {
			t.Error("a file that a build still has made way for another")
		}
		release()
		if err := u.reserve("p", whole); err != nil {
			t.Errorf("after the build: %v", err)
		}
	})
}

func TestACatalogStoresEachBuildsCommandsOnce(t *testing.T) {
	open := func(dir string) *catalog { return newCatalog(new(storage), dir) }
	c, run := open(t.TempDir()), commands{StartCmd: "serve", ReadyCmd: "probe"}
	want := []tag{{Name: "a", Build: "1", commands: run}, {Name: "b", Build: "2"}, {Name: "c", Build: "1", commands: run}}
	_, _, changeErr := c.change(t.Context(), "p", func([]tag) ([]tag, error) { return want, nil })
	text, _ := os.ReadFile(c.path("p"))
	got, err := open(c.dir).tags("p")
	if err = errors.Join(changeErr, err); err != nil || !slices.Equal(got, want) || strings.Count(string(text), "serve") != 1 {
		t.Errorf("read %v (%v) from %s", got, err, text)
	}
}

func TestARegistryLeadsToNoOtherPrivateAddress(t *testing.T) {
	var visits atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		visits.Add(1)
		http.NotFound(w, r)
	}))
	defer other.Close()
	otherName := strings.Replace(other.Listener.Addr().String(), "127.0.0.1", "localhost", 1) // the client itself refuses an address
	for name, handle := range map[string]http.HandlerFunc{
		"redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v2/" {
				http.Redirect(w, r, "http://"+otherName+r.URL.Path, http.StatusFound)
			}
		},
		"realm": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+otherName+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
		},
	} {
		server := httptest.NewServer(handle)
		defer server.Close()
		address := server.Listener.Addr().String()
		pull := func(listed registries) error {
			visits.Store(0)
			_, err := rootfs.FindRemote(t.Context(), address+"/app:1", rootfs.Options{Login: listed.login(registryLogin{})})
			return err
		}
		if err := pull(registries{{Host: address}}); visits.Load() > 0 || !strings.Contains(fmt.Sprint(err), "private address") {
			t.Errorf("a %s has led to %d visits, and to %v", name, visits.Load(), err)
		}
		if err := pull(registries{{Host: address}, {Host: otherName}}); visits.Load() == 0 {
			t.Errorf("a %s has not led to a listed server: %v", name, err)
		}
	}
}
