//go:build linux

package simulation

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/waxvm/waxvm/host"
)

// These scenarios cover templates up to the builder, and after it. The suite test/e2b builds some on real guests.

const (
	oldBuild, newBuild = "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"

	// storedTags is a catalog as format 1 stores it.
	storedTags = `{"format":1,"tags":[
		{"template":"app","tag":"v1","build":"` + oldBuild + `","assigned":"2027-01-01T00:00:00Z","startCmd":"serve","readyCmd":"true"},
		{"template":"app","tag":"default","build":"` + newBuild + `","assigned":"2027-01-02T00:00:00Z"}]}`
)

var filesHash = strings.Repeat("ab", 32)

// storeBuilds gives the project two builds of the template "app". The older has 2 CPUs.
func (f *front) storeBuilds() {
	for id, cpus := range map[string]int{oldBuild: 2, newBuild: 1} {
		must(f.t, f.createIn(f.owner, id, host.Spec{CPUs: cpus}).Snapshot(f.t.Context(), "e2b-build-"+id, host.SnapshotOptions{}))
		must(f.t, f.owner.Remove(f.t.Context(), id))
	}
	must(f.t, os.WriteFile(f.path("e2b/templates/a.json"), []byte(storedTags), 0o600))
}

func (f *front) decode(text string, into any) { must(f.t, json.Unmarshal([]byte(text), into)) }

func (f *front) wantCPUs(template string, want int) {
	f.t.Helper()
	var b struct{ CPUCount int }
	f.decode(f.call(http.StatusCreated, "POST /sandboxes", fmt.Sprintf(`{"templateID": %q}`, template)), &b)
	wantEqual(f.t, "the CPUs of "+template, b.CPUCount, want)
}

// requestBuild returns the end of the paths of a new build.
func (f *front) requestBuild(name string) string {
	var b struct{ TemplateID, BuildID string }
	f.decode(f.call(http.StatusAccepted, "POST /v3/templates", fmt.Sprintf(`{"name": %q}`, name)), &b)
	return "/templates/" + b.TemplateID + "/builds/" + b.BuildID
}

type uploadOffer struct {
	Present bool
	URL     string
}

func (f *front) offerUpload() (offer uploadOffer) {
	f.decode(f.call(http.StatusCreated, "GET /templates/app/files/"+filesHash, ""), &offer)
	return offer
}

func TestTagsMoveAndOutlastTheHost(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		f.storeBuilds()
		f.wantCPUs("app", 1)
		f.wantCPUs("app:v1", 2)
		f.wantCPUs("app:"+oldBuild, 2)
		f.call(http.StatusNotFound, "POST /sandboxes", `{"templateID": "app:v2"}`)
		f.call(http.StatusBadRequest, "POST /templates/tags", `{"target": "app:v1", "tags": ["app:"]}`)

		f.call(http.StatusCreated, "POST /templates/tags", `{"target": "app:v1", "tags": ["default"]}`)
		f.wantEntries("projects/a/snapshots", "e2b-build-"+oldBuild, "template")
		f.restartHost()
		f.start()
		f.wantCPUs("app", 2)
		f.call(http.StatusOK, "GET /templates/app/builds/"+oldBuild+"/status", "")
		f.call(http.StatusNotFound, "GET /templates/app/builds/"+newBuild+"/status", "")

		must(t, f.owner.RemoveSnapshot(t.Context(), "e2b-build-"+oldBuild))
		f.call(http.StatusNotFound, "GET /templates/aliases/app", "")
		f.call(http.StatusNotFound, "GET /templates/app/tags", "")
	})
}

func TestAnotherProjectsTemplateDoesNotExist(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		f.storeBuilds()
		build := f.requestBuild("app")
		wantEqual(t, "the upload", f.send(http.MethodPut, f.offerUpload().URL, "files").Code, http.StatusOK)
		f.key = f.newKey(host.Key{Project: "b"})
		for line, body := range map[string]string{
			"GET " + build + "/status": "", "POST /v2" + build: "", "GET /templates/app/tags": "", "GET /templates/aliases/app": "", "DELETE /templates/app": "",
			"POST /templates/tags": `{"target": "app", "tags": ["mine"]}`, "DELETE /templates/tags": `{"name": "app", "tags": ["v1"]}`,
			"POST /sandboxes": `{"templateID": "app"}`,
		} {
			f.call(http.StatusNotFound, line, body)
		}
		wantEqual(t, "whether it has the upload", f.offerUpload().Present, false)
	})
}

func TestALinkUploadsOneFileForAWhile(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		link := f.offerUpload().URL
		put := func(url string) int { return f.send(http.MethodPut, url, "files").Code }
		wantEqual(t, "another hash", put(strings.Replace(link, filesHash, strings.Repeat("cd", 32), 1)), http.StatusUnauthorized)
		wantEqual(t, "another time", put(strings.Replace(link, "expires=", "expires=9", 1)), http.StatusUnauthorized)
		wantEqual(t, "the link", put(link), http.StatusOK)
		time.Sleep(time.Hour + time.Second)
		wantEqual(t, "an old link", put(link), http.StatusUnauthorized)
		wantEqual(t, "whether it has the upload", f.offerUpload().Present, true)
		time.Sleep(8 * 24 * time.Hour)
		f.wantEntries("e2b/uploads")

		link = f.offerUpload().URL
		f.setLimits("a", func(l *host.Limits) { l.Disk = 1 })
		wantEqual(t, "a full quota", put(link), http.StatusInsufficientStorage)
		must(t, f.client.RemoveKey(t.Context(), "sdk"))
		wantEqual(t, "a removed key's link", put(link), http.StatusUnauthorized)
	})
}

func TestABuildThatIsRefusedOrFailsLeavesNothing(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		for _, options := range []string{`"name": "../a"`, `"name": "a:"`, `"name": "a", "tags": ["b c"]`, `"name": "a", "maxCpuCount": 4`} {
			f.call(http.StatusBadRequest, "POST /v3/templates", "{"+options+"}")
		}
		build := f.requestBuild("app")
		for recipe, name := range map[string]string{
			`"fromTemplate": "base"`:                                                            "either",
			`"fromImageRegistry": {"type": "gcp"}`:                                              "gcp",
			`"startCmd": "` + strings.Repeat("a", 16<<10+1) + `"`:                               "16 KiB",
			`"steps": [{"type": "ADD", "args": ["a", "b"]}]`:                                    "step 1",
			`"steps": [{"type": "USER", "args": ["a\nRUN b"]}]`:                                 "no user",
			`"steps": [{"type": "COPY", "args": ["a", "b"], "filesHash": "../e2b.secret"}]`:     "no hash",
			`"steps": [{"type": "COPY", "args": ["a", "b"], "filesHash": "` + filesHash + `"}]`: "not been uploaded",
		} {
			if got := f.call(http.StatusBadRequest, "POST /v2"+build, `{"fromImage": "a", `+recipe+"}"); !strings.Contains(got, name) {
				t.Errorf("the refusal of %.100s is %s", recipe, got)
			}
		}
		f.call(http.StatusAccepted, "POST /v2"+build, `{"fromTemplate": "missing"}`)
		f.call(http.StatusConflict, "POST /v2"+build, `{"fromTemplate": "missing"}`)
		time.Sleep(time.Minute)
		synctest.Wait()
		var status struct {
			Status string
			Reason struct{ Message, Step string }
		}
		f.decode(f.call(http.StatusOK, "GET "+build+"/status", ""), &status)
		if status.Status != "error" || status.Reason.Step != "base" || !strings.Contains(status.Reason.Message, `"missing" was not found`) {
			t.Errorf("the build has ended as %+v", status)
		}
		f.wantEntries("e2b/uploads")

		for range 100 {
			f.requestBuild("other")
		}
		f.call(http.StatusNotFound, "GET "+build+"/status", "")
	})
}

func TestAProjectKeepsItsRegistries(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		want := []host.Registry{{Host: "docker.io"}, {Host: "[::1]:5000", Credentials: true}}
		f.setLimits("a", func(l *host.Limits) { l.Registries = want })
		f.setLimits("a", func(l *host.Limits) { l.Sessions = 5 })
		f.restartHost()
		_, limits, err := f.owner.Project(t.Context())
		must(t, err)
		wantEqual(t, "the registries", fmt.Sprint(limits.Registries), fmt.Sprint(want))
		for _, name := range []string{"", "https://docker.io", "docker.io/library", "docker.io,credential", "*"} {
			wantError(t, f.client.UpdateProject(t.Context(), "a", func(l *host.Limits) { l.Registries[0].Host = name }), fs.ErrInvalid, "HOST:PORT")
		}
	})
}

func TestE2BDeletesTheTagsOfARemovedProject(t *testing.T) {
	withFront(t, func(t *testing.T, f *front) {
		f.storeBuilds()
		must(t, os.WriteFile(f.path("e2b/templates/removed.json"), []byte(storedTags), 0o600))
		f.start()
		f.wantEntries("e2b/templates", "a.json")
	})
}
