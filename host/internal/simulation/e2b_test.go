//go:build linux

package simulation

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These scenarios cover who may do what through E2B's API, and its timing. The suite test/e2b has the SDKs, on real guests.

// noFiles is a guest's FileService in which no file exists.
type noFiles struct {
	pb.UnimplementedFileServiceServer
}

func (noFiles) Stat(context.Context, *pb.StatRequest) (*pb.StatResponse, error) {
	return nil, rpc.ToStatus(&errkind.Error{Kind: errkind.NotFound, Errno: int32(syscall.ENOENT)})
}

func (noFiles) LookupUser(context.Context, *pb.LookupUserRequest) (*pb.LookupUserResponse, error) {
	return &pb.LookupUserResponse{Home: []byte("/root")}, nil
}

// A front is a host's E2B API, and a key for the project "a".
type front struct {
	site
	key string
}

// A sandbox is the answer to a create.
type sandbox struct{ SandboxID, EnvdAccessToken, TrafficAccessToken string }

func withFront(t *testing.T, test func(*testing.T, *front)) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		w.setOnBoot(func(vm *fakeVM) {
			serveWeb(vm)
			pb.RegisterFileServiceServer(vm.server, noFiles{})
		})
		f := &front{site: site{world: w, owner: w.tenant("a", host.Limits{})}, key: w.newKey(host.Key{Name: "sdk", Project: "a"})}
		must(t, w.createIn(f.owner, "source", host.Spec{}).Snapshot(t.Context(), "template", host.SnapshotOptions{}))
		f.start()
		test(t, f)
	})
}

func (f *front) start() {
	server, err := e2b.New(f.client, previewURL, f.path(""), nil)
	must(f.t, err)
	f.t.Cleanup(server.Close)
	f.handler = server
}

// call makes a request, such as "GET /sandboxes", with the front's key. It checks the status, and returns the body.
func (f *front) call(want int, line, body string, headers ...string) string {
	f.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	got := f.send(method, "http://127.0.0.1"+path, body, append(headers, "X-Api-Key: "+f.key)...)
	if got.Code != want {
		f.t.Fatalf("%s %s got %d, want %d: %s", line, body, got.Code, want, got.Body)
	}
	return got.Body.String()
}

func (f *front) createSandbox(options string, headers ...string) (b sandbox) {
	f.t.Helper()
	must(f.t, json.Unmarshal([]byte(f.call(http.StatusCreated, "POST /v2/sandboxes", `{"templateID": "template"`+options+"}", headers...)), &b))
	return b
}

func (b sandbox) url(port int, path string) string {
	return strings.Replace(previewURL, "://", fmt.Sprintf("://%d-%s.", port, b.SandboxID), 1) + path
}

func (f *front) sessionOf(b sandbox) *host.Session {
	all, err := f.owner.List(f.t.Context())
	must(f.t, err)
	s, err := f.owner.Session(f.t.Context(), all[slices.IndexFunc(all, func(info host.Info) bool { return info.ID == b.SandboxID })].Name)
	must(f.t, err)
	return s
}

func (f *front) wantHealth(b sandbox, want int) {
	f.t.Helper()
	f.wantStatus("the sandbox's health", want, b.url(49983, "/health"), "X-Access-Token: "+b.EnvdAccessToken)
}

func (f *front) wantSandboxState(b sandbox, want string) {
	f.t.Helper()
	var info struct{ State string }
	must(f.t, json.Unmarshal([]byte(f.call(http.StatusOK, "GET /sandboxes/"+b.SandboxID, "")), &info))
	wantEqual(f.t, "the sandbox's state", info.State, want)
}

func TestASandboxsTimeStartsWhenItIsReadyAndOutlastsTheHost(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b := f.createSandbox(`, "timeout": 3600`)
		booted, end := f.info(f.sessionOf(b)).VM.Booted, f.info(f.sessionOf(b)).Spec.Deadline
		if end.Before(booted.Add(time.Hour)) || end.After(time.Now().Add(time.Hour)) {
			t.Errorf("the sandbox booted at %v, and ends at %v", booted, end)
		}
		f.restartHost()
		f.start()
		time.Sleep(time.Until(end) - time.Millisecond)
		f.wantHealth(b, http.StatusNoContent)
		wantEqual(t, "the number of VMs", len(f.runningVMs()), 1)
		time.Sleep(time.Second)
		f.wantHealth(b, http.StatusBadGateway)
		f.call(http.StatusNotFound, "POST /sandboxes/"+b.SandboxID+"/connect", "")
		f.wantEntries("projects/a/sessions", "source")
	})
}

func TestAPausedSandboxIsKeptAndOnlyItsKeyResumesIt(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b := f.createSandbox(`, "timeout": 60`)
		path := "POST /sandboxes/" + b.SandboxID
		f.call(http.StatusNoContent, path+"/pause", "")
		f.call(http.StatusConflict, path+"/pause", "")
		f.call(http.StatusConflict, path+"/timeout", `{"timeout": 1}`)
		time.Sleep(24 * time.Hour)
		f.wantHealth(b, http.StatusBadGateway)
		f.wantStatus("a port", http.StatusBadGateway, b.url(8000, "/"), "E2b-Traffic-Access-Token: "+b.TrafficAccessToken)
		wantError(t, f.sessionOf(b).Wake(t.Context()), host.ErrExhausted) // as a transfer that was cut would try
		wantEqual(t, "the number of VMs", len(f.runningVMs()), 0)

		f.call(http.StatusBadRequest, path+"/connect", `{"timeout": 0}`)
		f.call(http.StatusCreated, path+"/connect", `{"timeout": 60}`)
		f.call(http.StatusOK, path+"/connect", `{"timeout": 1}`)
		time.Sleep(59 * time.Second)
		f.wantSandboxState(b, "running")
		time.Sleep(time.Second)
		f.call(http.StatusNotFound, "GET /sandboxes/"+b.SandboxID, "")
	})
}

func TestOnlyAnAdmittedRequestResumesASandbox(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b := f.createSandbox(`, "timeout": 60, "autoPause": true, "autoResume": {"enabled": true}, "network": {"maskRequestHost": "app.test:${PORT}"}`)
		time.Sleep(time.Hour)
		f.wantStatus("a port without a token", http.StatusForbidden, b.url(8000, "/"))
		f.wantStatus("the sandbox without a token", http.StatusUnauthorized, b.url(49983, "/health"))
		f.wantSandboxState(b, "paused")
		got := f.get("http://127.0.0.1/", "E2b-Sandbox-Id: "+b.SandboxID, "E2b-Sandbox-Port: 8000",
			"E2b-Traffic-Access-Token: "+b.TrafficAccessToken, "X-Access-Token: "+b.EnvdAccessToken, "X-Api-Key: e2b_"+f.key[len("waxkey_"):])
		if seen := got.Body.String(); !strings.Contains(seen, "Host: app.test:8000") || strings.Contains(seen, "Token") || strings.Contains(seen, "Key") {
			t.Errorf("the guest saw %s, want the masked host and no credential", seen)
		}
		time.Sleep(4 * time.Minute)
		f.wantSandboxState(b, "running")
		time.Sleep(2 * time.Minute)
		f.wantSandboxState(b, "paused")
		wantEqual(t, "the number of VMs", len(f.runningVMs()), 0)
	})
}

func TestPublicPortsLeaveTheSandboxItselfClosed(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		f.call(http.StatusForbidden, "POST /sandboxes", `{"templateID": "template", "network": {"allowPublicTraffic": true}}`)
		f.setLimits("a", func(l *host.Limits) { l.PublicPreviews = true })
		public, private := f.createSandbox(""), f.createSandbox(`, "network": {"allowPublicTraffic": false}`)
		f.wantStatus("a public port", http.StatusOK, public.url(8000, "/"))
		closed, began := f.createSandbox("").url(1, "/"), time.Now()
		f.wantStatus("a closed port", http.StatusBadGateway, closed)
		wantTook(t, "the request to a closed port", began, 3*time.Second)
		f.wantStatus("a private port", http.StatusForbidden, private.url(8000, "/"))
		for _, port := range []int{49983, 49999} {
			f.wantStatus("a public sandbox's inside", http.StatusUnauthorized, public.url(port, "/health"))
			f.wantStatus("a traffic token", http.StatusUnauthorized, private.url(port, "/health"), "X-Access-Token: "+private.TrafficAccessToken)
			f.wantStatus("another sandbox's token", http.StatusUnauthorized, private.url(port, "/health"), "X-Access-Token: "+public.EnvdAccessToken)
		}
		elsewhere := site{world: f.world, handler: f.previewHandler(f.client)}
		elsewhere.wantStatus("the interpreter through another handler", http.StatusForbidden, public.url(49999, "/"))
		traffic := "E2b-Traffic-Access-Token: " + public.TrafficAccessToken
		time.Sleep(startTime)
		f.wantStatus("the contexts", http.StatusOK, public.url(49999, "/contexts"), traffic)
		for _, address := range []string{public.url(49999, "/execute"), public.url(49999, "/contexts/../execute"), public.url(49983, "/contexts"), private.url(49999, "/contexts")} {
			f.wantStatus(address, http.StatusUnauthorized, address, traffic)
		}
		f.wantStatus("the contexts without a token", http.StatusUnauthorized, public.url(49999, "/contexts"))
	})
}

// signedQuery returns the query of a signed URL.
func (b sandbox) signedQuery(operation, path string, expires time.Time) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s:%s::%s:%d", path, operation, b.EnvdAccessToken, expires.Unix()))
	return url.Values{
		"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}, "signature_expiration": {fmt.Sprint(expires.Unix())},
	}.Encode()
}

func TestASignedURLOpensOneFileForAsLongAsItsKeyWorks(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b, other := f.createSandbox(`, "timeout": 86400`), f.createSandbox(`, "timeout": 86400`)
		const admitted, plain = http.StatusNotFound, "http://127.0.0.1/files?" // the guest has no files
		query := b.signedQuery("read", "/a", time.Now().Add(time.Hour))
		f.restartHost()
		f.start()
		f.wantStatus("a URL with a name", admitted, b.url(49983, "/files?"+query))
		f.wantStatus("a URL without a name", admitted, plain+query)
		for what, address := range map[string]string{
			"another sandbox": other.url(49983, "/files?"+query),
			"another file":    plain + strings.Replace(query, "%2Fa", "%2Fb", 1),
			"another user":    plain + query + "&username=root",
			"a later expiry":  plain + strings.Replace(query, "expiration=", "expiration=1", 1),
			"a URL to write":  plain + b.signedQuery("write", "/a", time.Now().Add(time.Hour)),
			"an expired URL":  plain + b.signedQuery("read", "/a", time.Now().Add(-time.Second)),
			"another route":   b.url(49983, "/health?"+query),
		} {
			f.wantStatus(what, http.StatusUnauthorized, address)
		}
		wantEqual(t, "the status of a write", f.send(http.MethodPost, plain+query, "").Code, http.StatusUnauthorized)

		must(t, f.client.RemoveKey(t.Context(), "sdk"))
		f.wantStatus("a removed key's URL", http.StatusUnauthorized, plain+query)
		f.wantStatus("a removed key's port", http.StatusForbidden, b.url(8000, "/"), "E2b-Traffic-Access-Token: "+b.TrafficAccessToken)
		f.wantHealth(b, http.StatusUnauthorized)
	})
}

func TestAnotherProjectsSandboxDoesNotExist(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b := f.createSandbox("")
		f.key = f.newKey(host.Key{Project: "b"})
		for _, line := range []string{
			"GET /sandboxes/ID", "DELETE /sandboxes/ID", "GET /sandboxes/ID/metrics", "PUT /sandboxes/ID/network", "POST /sandboxes/ID/connect",
			"POST /sandboxes/ID/timeout", "POST /sandboxes/ID/pause", "POST /sandboxes/ID/fork", "POST /sandboxes/ID/snapshots",
		} {
			wantEqual(t, line, f.call(http.StatusNotFound, strings.Replace(line, "ID", b.SandboxID, 1), ""), f.call(http.StatusNotFound, line, ""))
		}
		wantEqual(t, "the list", f.call(http.StatusOK, "GET /v2/sandboxes", "")+f.call(http.StatusOK, "GET /snapshots", ""), "[]\n[]\n")
		f.call(http.StatusNotFound, "POST /sandboxes", `{"templateID": "template"}`)
		f.wantHealth(b, http.StatusNoContent)
	})
}

func TestAnIdempotencyKeyMakesOneSandbox(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		const key = "Idempotency-Key: once"
		wantEqual(t, "the repeat's sandbox", f.createSandbox("", key).SandboxID, f.createSandbox("", key).SandboxID)
		f.call(http.StatusConflict, "POST /sandboxes", `{"templateID": "template", "timeout": 1}`, key)
		wantEqual(t, "the number of VMs", len(f.runningVMs()), 1)
	})
}

func TestACreateThatIsRefusedOrAbandonedLeavesNothing(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		for options, name := range map[string]string{
			`"volumeMounts": [{"name": "v", "path": "/v"}]`:         "volumeMounts",
			`"pausedRetentionSeconds": 60`:                          "pausedRetentionSeconds",
			`"network": {"rules": {"a.test": [{"transform": {}}]}}`: "rules",
			`"network": {"egressProxy": {"address": "a.test:1"}}`:   "egressProxy",
			`"network": {"exposeLocalhostPorts": false}`:            "exposeLocalhostPorts",
			`"network": {"maskRequestHost": "a\r\nX: y"}`:           "maskRequestHost",
			`"network": {"denyOut": ["192.0.2.1"]}`:                 "192.0.2.1",
			`"metadata": {"waxvm.e2b": "{}"}`:                       "waxvm.e2b",
			`"envVars": {"A=B": "c"}`:                               "A=B",
			`"timeout": -1`:                                         "timeout",
			`"cpuCount": 99`:                                        "99 CPUs",
		} {
			if got := f.call(http.StatusBadRequest, "POST /sandboxes", `{"templateID": "template", `+options+"}"); !strings.Contains(got, name) {
				t.Errorf("the refusal of %s is %s", options, got)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		f.setOnBoot(func(*fakeVM) { cancel() })
		request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/sandboxes", strings.NewReader(`{"templateID": "template"}`))
		request.Header.Set("X-Api-Key", f.key)
		f.handler.ServeHTTP(httptest.NewRecorder(), request)
		wantError(t, ctx.Err(), context.Canceled)
		f.wantEntries("projects/a/sessions", "source")
	})
}

func TestTheFrontHasLimits(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b := f.createSandbox("")
		f.call(http.StatusBadRequest, "POST /sandboxes", strings.Repeat(" ", 1<<20+1))

		signed := b.url(49983, "/files?"+b.signedQuery("read", "/a", time.Now().Add(time.Hour)))
		for range 100 {
			f.wantStatus("a wrong signature", http.StatusUnauthorized, signed+"&username=wrong")
		}
		f.wantStatus("a signed URL in a flood", http.StatusTooManyRequests, signed)
		time.Sleep(time.Second)
		f.wantStatus("a signed URL after a flood", http.StatusNotFound, signed)

		f.setLimits("a", func(l *host.Limits) { l.Streams = 16 })
		stalled, unstall := io.Pipe()
		for range 16 {
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/sandboxes", stalled)
			request.Header.Set("X-Api-Key", f.key)
			go f.handler.ServeHTTP(httptest.NewRecorder(), request)
			synctest.Wait()
		}
		f.wantHealth(b, http.StatusTooManyRequests)
		f.wantStatus("a signed URL, which counts apart", http.StatusNotFound, signed)
		unstall.CloseWithError(io.ErrUnexpectedEOF)
		synctest.Wait()
		f.wantHealth(b, http.StatusNoContent)

		f.key = f.newKey(host.Key{Project: "a", Session: "source"})
		f.call(http.StatusForbidden, "GET /sandboxes", "")
	})
}

func TestAResumeEndsRunningOrPausedWhateverGoesWrong(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		b := f.createSandbox(`, "timeout": 1, "autoPause": true, "autoResume": {"enabled": true}`)
		time.Sleep(time.Minute)
		f.setLimits("a", func(l *host.Limits) { l.Memory = smallVM })
		hog := f.createIn(f.owner, "hog", host.Spec{IdleTimeout: -1})
		must(t, hog.Wake(t.Context()))
		f.call(http.StatusTooManyRequests, "POST /sandboxes/"+b.SandboxID+"/connect", "")
		f.wantSandboxState(b, "paused")
		must(t, hog.Sleep(t.Context()))

		ctx, leave := context.WithCancel(t.Context())
		f.setOnBoot(func(*fakeVM) { leave() })
		request := httptest.NewRequestWithContext(ctx, http.MethodGet, b.url(49983, "/health"), nil)
		request.Header.Set("X-Access-Token", b.EnvdAccessToken)
		f.handler.ServeHTTP(httptest.NewRecorder(), request)
		wantError(t, ctx.Err(), context.Canceled)
		f.wantSandboxState(b, "running")
		time.Sleep(6 * time.Minute)
		wantEqual(t, "the number of VMs", len(f.runningVMs()), 0)
	})
}

func TestACopyThatWasNeverLaunchedIsAPausedSandbox(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		copies, err := f.sessionOf(f.createSandbox("")).Fork(t.Context(), host.SnapshotOptions{}, "e2b-left", "the-operators")
		must(t, err)
		f.start()
		f.wantSandboxState(sandbox{SandboxID: f.info(copies[0]).ID}, "paused")
		f.call(http.StatusNotFound, "GET /sandboxes/"+f.info(copies[1]).ID, "")
	})
}

func TestASnapshotsMemoryIsNeverDroppedForAnotherSize(t *testing.T) {
	withFront(t, func(_ *testing.T, f *front) {
		f.call(http.StatusCreated, "POST /sandboxes/"+f.createSandbox("").SandboxID+"/snapshots", `{"name": "warm"}`)
		f.call(http.StatusBadRequest, "POST /sandboxes", `{"templateID": "warm", "cpuCount": 2}`)
		f.call(http.StatusCreated, "POST /sandboxes", `{"templateID": "template", "cpuCount": 2}`)
	})
}
