package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host/internal/cond"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// A client asks for a build, uploads its files (uploads.go), starts it (recipe.go), and then polls its status.
// The server keeps a build in memory only. What lasts is its snapshot, and its tags (tags.go).

// The limits of a project's builds.
const (
	maxBuilds        = 100 // that the server knows of; one that is not in progress makes way for a new one
	maxRunningBuilds = 2   // further builds wait
	buildTimeout     = time.Hour
	buildLifetime    = 2 * time.Hour // for how long the server knows of a build that is not in progress
)

// A buildStatus is one of E2B's.
type buildStatus string

const (
	statusWaiting  buildStatus = "waiting" // for its client to start it
	statusBuilding buildStatus = "building"
	statusReady    buildStatus = "ready"
	statusError    buildStatus = "error"
)

// A build makes one snapshot of a template.
type build struct {
	id, template string
	options      buildOptions
	log          buildLog

	// These are guarded by the mutex of builds.
	status    buildStatus
	isRunning bool      // it has had its turn, and has not ended
	changed   time.Time // when the status last did
	failure   *failure
}

// A failure says why a build has failed.
type failure struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"` // baseStep, a step's number or finalStep; the SDKs show that step's line of code
}

func (f *failure) Error() string { return f.Message }

const baseStep, finalStep = "base", "finalize"

// builds are all the builds that the server knows of.
type builds struct {
	ctx        context.Context // of each build
	cancel     context.CancelCauseFunc
	inProgress sync.WaitGroup

	mu        cond.Mutex          // its condition is signaled whenever a build ends
	byProject map[string][]*build // from the oldest
}

func newBuilds() *builds {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &builds{ctx: ctx, cancel: cancel, byProject: map[string][]*build{}}
}

var errStopping = wire.Errorf(http.StatusServiceUnavailable, "the daemon is stopping; build again once it is back")

// close fails the builds in progress, and waits until they have cleaned up.
func (all *builds) close() {
	all.mu.Lock()
	all.cancel(errStopping)
	all.mu.Unlock()
	all.inProgress.Wait()
}

func (all *builds) add(project string, b *build) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	for project, known := range all.byProject {
		all.byProject[project] = slices.DeleteFunc(known, func(b *build) bool { return b.status != statusBuilding && time.Since(b.changed) > buildLifetime })
	}
	known := all.byProject[project]
	if len(known) >= maxBuilds {
		oldest := slices.IndexFunc(known, func(b *build) bool { return b.status != statusBuilding })
		if oldest < 0 {
			return wire.Errorf(http.StatusTooManyRequests, "the project has %d builds in progress, which is the limit; wait for one to end", maxBuilds)
		}
		known = slices.Delete(known, oldest, oldest+1)
	}
	b.status, b.changed = statusWaiting, time.Now()
	all.byProject[project] = append(known, b)
	return nil
}

// find returns a build, and its status and failure now. It returns nil if there is no such build.
func (all *builds) find(project, template, id string) (*build, buildStatus, *failure) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, b := range all.byProject[project] {
		if b.id == id && b.template == template {
			return b, b.status, b.failure
		}
	}
	return nil, "", nil
}

// start calls run in the background, when it is the build's turn. It then calls cleanUp, even if it never called run.
func (all *builds) start(project string, b *build, run func(context.Context) error, cleanUp func()) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if err := context.Cause(all.ctx); err != nil || b.status != statusWaiting {
		cleanUp()
		return cmp.Or(err, wire.Errorf(http.StatusConflict, "the build has been started already; ask for a new one"))
	}
	b.status = statusBuilding
	all.inProgress.Go(func() {
		err := all.awaitTurn(project, b)
		if err == nil {
			ctx, cancel := context.WithTimeoutCause(all.ctx, buildTimeout, fmt.Errorf("the build took over %v, which is the limit", buildTimeout))
			defer cancel()
			if err = run(ctx); err != nil {
				err = cmp.Or(context.Cause(ctx), err)
			}
		}
		cleanUp()
		all.end(b, err)
	})
	return nil
}

// awaitTurn waits until the project may run another build.
// The builds of one template run in order and one at a time, since they share an image's name and its cache.
func (all *builds) awaitTurn(project string, b *build) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.takeTurn(project, b) {
		return nil
	}
	b.log.printf("Waiting for the project's other builds")
	return all.mu.WaitUntil(all.ctx, func() bool { return all.takeTurn(project, b) })
}

// takeTurn marks a build as running if it may run now, and reports whether it did. The caller holds all.mu.
func (all *builds) takeTurn(project string, b *build) bool {
	running, isEarlier := 0, true
	for _, other := range all.byProject[project] {
		isEarlier = isEarlier && other != b
		if other.isRunning {
			running++
		}
		if other.template == b.template && (other.isRunning || isEarlier && other.status == statusBuilding) {
			return false
		}
	}
	b.isRunning = running < maxRunningBuilds
	return b.isRunning
}

func (all *builds) end(b *build, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b.status, b.isRunning, b.changed = statusReady, false, time.Now()
	if err != nil {
		known, _ := errors.AsType[*failure](err)
		b.status, b.failure = statusError, cmp.Or(known, &failure{Message: err.Error()})
	}
	all.mu.Broadcast()
}

type buildOptions struct {
	Name  string // NAME or NAME:TAG
	Alias string // what older SDKs call the name
	Tags  []string
	size
	MinFreeDiskMB int32
}

func requestBuild(r request, options buildOptions) (reply, error) {
	name, tag, hasTag := strings.Cut(cmp.Or(options.Name, options.Alias), ":")
	if hasTag {
		options.Tags = append(options.Tags, tag)
	} else if len(options.Tags) == 0 {
		options.Tags = []string{defaultTag}
	}
	names, err := checkNames("template", name)
	if err != nil {
		return reply{}, err
	}
	if options.Tags, err = checkNames("tag", options.Tags...); err != nil {
		return reply{}, err
	}
	b := &build{id: newUUID(), template: names[0], options: options}
	return reply{http.StatusAccepted, map[string]any{
		"templateID": b.template, "buildID": b.id, "public": false, "names": names, "aliases": names, "tags": options.Tags,
	}}, r.server.builds.add(r.project, b)
}

// newUUID returns a random UUID, which is what the SDKs take a build's ID to be.
func newUUID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

var errNoBuild = wire.Errorf(http.StatusNotFound, "the build was not found: it has been replaced or has expired, or the daemon has restarted; build again")

func describeBuild(r request) (reply, error) {
	template, id := r.PathValue("name"), r.PathValue("build")
	offset, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("logsOffset"), "0"))
	if err != nil || offset < 0 {
		return reply{}, wire.Errorf(http.StatusBadRequest, "logsOffset must be the number of entries to skip")
	}
	answer := struct {
		TemplateID string      `json:"templateID"`
		BuildID    string      `json:"buildID"`
		Status     buildStatus `json:"status"`
		Reason     *failure    `json:"reason,omitempty"`
		LogEntries []logEntry  `json:"logEntries"`
		Logs       []string    `json:"logs"` // required, though no SDK reads it
	}{template, id, statusReady, nil, []logEntry{}, []string{}}
	if b, status, failure := r.server.builds.find(r.project, template, id); b != nil {
		answer.Status, answer.Reason, answer.LogEntries = status, failure, b.log.from(offset)
	} else if found, _, err := r.findTag(r.Context(), template+":"+id); errors.Is(err, fs.ErrNotExist) || err == nil && found.Build != id {
		return reply{}, errNoBuild
	} else if err != nil {
		return reply{}, err
	}
	return reply{http.StatusOK, answer}, nil
}
