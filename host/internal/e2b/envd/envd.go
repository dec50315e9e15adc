// Package envd serves the part of E2B's API that is about one sandbox: its commands, terminals and files.
// E2B has a program of that name in each guest. Here each request becomes a method of a [host.Session], on the host.
package envd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"syscall"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

const (
	// Port is the guest's port at which the SDKs expect this API.
	Port = 49983
	// Version is the release of envd whose features this package has. The SDKs choose their requests by it.
	Version = "0.6.4"
	// FilesPath is where files are downloaded and uploaded.
	FilesPath = "/files"
)

// A Sandbox is a session that a request has been admitted to.
type Sandbox struct {
	Session *host.Session
	State   *State
	// HasStopped reports whether the sandbox has ended or paused since the request was admitted.
	HasStopped func(context.Context) bool
}

// State is what this package keeps about one sandbox. The zero value is ready to use.
type State struct {
	listing  sync.Mutex // see oneAtATime
	watchers watchers
}

// A request is one HTTP request, on behalf of one of the sandbox's users.
type request struct {
	*http.Request
	Sandbox
	user string // empty for the session's default
}

var routes = map[string]func(http.ResponseWriter, request){
	"GET /health":       func(w http.ResponseWriter, _ request) { w.WriteHeader(http.StatusNoContent) },
	"GET " + FilesPath:  plain(download),
	"POST " + FilesPath: plain(upload),

	"POST /process.Process/Start":       streaming(start),
	"POST /process.Process/Connect":     streaming(connect),
	"POST /process.Process/StreamInput": streaming(streamInput),
	"POST /process.Process/List":        oneAtATime(unary(listProcesses)),
	"POST /process.Process/SendInput":   unary(sendInput),
	"POST /process.Process/CloseStdin":  unary(closeStdin),
	"POST /process.Process/SendSignal":  unary(sendSignal),
	"POST /process.Process/Update":      unary(resize),

	"POST /filesystem.Filesystem/Stat":             unary(stat),
	"POST /filesystem.Filesystem/ListDir":          oneAtATime(unary(listDir)),
	"POST /filesystem.Filesystem/MakeDir":          unary(makeDir),
	"POST /filesystem.Filesystem/Move":             unary(move),
	"POST /filesystem.Filesystem/Remove":           unary(remove),
	"POST /filesystem.Filesystem/WatchDir":         streaming(watchDir),
	"POST /filesystem.Filesystem/CreateWatcher":    unary(createWatcher),
	"POST /filesystem.Filesystem/GetWatcherEvents": oneAtATime(unary(getWatcherEvents)),
	"POST /filesystem.Filesystem/RemoveWatcher":    unary(removeWatcher),
}

// IsAboutWatcher reports whether a request is about a watcher that a client polls. All such requests for a sandbox need the same [State].
func IsAboutWatcher(r *http.Request) bool {
	method, _ := strings.CutPrefix(r.URL.Path, "/filesystem.Filesystem/")
	return method == "CreateWatcher" || method == "GetWatcherEvents" || method == "RemoveWatcher"
}

// ServeHTTP answers a request about the sandbox.
func (s Sandbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	serve := routes[r.Method+" "+r.URL.Path]
	if serve == nil {
		wire.WriteError(w, wire.Unsupported(fmt.Sprintf("%.20s %.200s", r.Method, r.URL.EscapedPath())))
		return
	}
	user, _, _ := r.BasicAuth()
	if r.URL.Path == FilesPath { // a signature covers only the query
		user = r.URL.Query().Get("username")
	}
	s.Session = s.Session.As(user)
	serve(w, request{r, s, user})
}

func plain(do func(http.ResponseWriter, request) error) func(http.ResponseWriter, request) {
	return func(w http.ResponseWriter, r request) {
		if err := do(w, r); err != nil {
			wire.WriteError(w, r.explain(err))
		}
	}
}

func unary[In, Out any](do func(request, In) (Out, error)) func(http.ResponseWriter, request) {
	return func(w http.ResponseWriter, r request) {
		var (
			in  In
			out Out
		)
		err := wire.ReadUnary(r.Request, &in)
		if err == nil {
			out, err = do(r, in)
		}
		wire.WriteUnary(w, out, r.explain(err))
	}
}

func streaming(do func(request, *wire.Stream) error) func(http.ResponseWriter, request) {
	return func(w http.ResponseWriter, r request) {
		stream := wire.NewStream(w, r.Request)
		stream.End(r.explain(do(r, stream)))
	}
}

// explain replaces an error whose cause is that the sandbox has stopped. A client could take it for a missing file or process.
func (r request) explain(err error) error {
	_, fromKernel := errors.AsType[syscall.Errno](err)
	if err != nil && !fromKernel && r.HasStopped(r.Context()) {
		return wire.Errorf(http.StatusBadGateway, "the sandbox has ended or paused during this request")
	}
	return err
}

// files returns the session for file operations. As in E2B, they pass every check of permissions, and what they make belongs to the user.
func (r request) files() *host.Session { return r.Session.Privileged() }

// resolve returns an absolute path. A relative one starts in the user's home, which ~ also names.
func (r request) resolve(name string) (string, error) {
	if path.IsAbs(name) {
		return path.Clean(name), nil
	}
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = name[1:]
	}
	user, err := r.Session.LookupUser(r.Context())
	return path.Join("/", user.Home, name), err
}

// empty is a message without fields.
type empty struct{}
