package e2b

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/proto/protocol"
)

// A reply is a status, and a value for the body unless that is nil.
type reply struct {
	status int
	value  any
}

// maxOptions is the limit of a request's body, in bytes.
const maxOptions = 1 << 20

var (
	noContent = reply{status: http.StatusNoContent}
	answered  = reply{} // another node's answer has been sent
)

func (s *Server) newAPI() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(request) (reply, error){
		"POST /sandboxes":                 withOptions(create),
		"POST /v2/sandboxes":              withOptions(create),
		"GET /sandboxes":                  listRunning,
		"GET /v2/sandboxes":               listSandboxes,
		"GET /sandboxes/{id}":             onSandbox(describe),
		"DELETE /sandboxes/{id}":          kill,
		"POST /sandboxes/{id}/connect":    onSandbox(connect),
		"POST /v2/sandboxes/{id}/connect": onSandbox(connect),
		"POST /sandboxes/{id}/timeout":    onSandbox(setTimeout),
		"POST /sandboxes/{id}/pause":      onSandbox(pause),
		"PUT /sandboxes/{id}/network":     onSandbox(updateNetwork),
		"GET /sandboxes/{id}/metrics":     atSandboxsKeeper(onSandbox(metrics)),
		"POST /sandboxes/{id}/fork":       onSandbox(fork),
		"POST /sandboxes/{id}/snapshots":  onSandbox(createSnapshot),
		"GET /snapshots":                  listSnapshots,

		"POST /v3/templates":                          atProjectsKeeper(withOptions(requestBuild)),
		"GET /templates/{name}/files/{hash}":          atProjectsKeeper(offerUpload),
		"POST /v2/templates/{name}/builds/{build}":    atProjectsKeeper(withOptions(startBuild)),
		"GET /templates/{name}/builds/{build}/status": atProjectsKeeper(describeBuild),
		"POST /templates/tags":                        withOptions(assignTags),
		"DELETE /templates/tags":                      withOptions(removeTags),
		"GET /templates/{name}/{part}":                listTags,
		"GET /templates/aliases/{name}":               findTemplate,
		"DELETE /templates/{name}":                    removeTemplate,

		"/": refuse,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			answer, err := s.withKey(w, r, handle)
			switch {
			case err != nil:
				wire.WriteError(w, err)
			case answer.status == answered.status:
			case answer.value == nil:
				w.WriteHeader(answer.status)
			default:
				wire.Write(w, answer.status, answer.value)
			}
		})
	}
	mux.HandleFunc("PUT /uploads/{hash}", func(w http.ResponseWriter, r *http.Request) {
		if err := s.serveUpload(w, r); err != nil {
			wire.WriteError(w, err)
		}
	})
	return mux
}

// withKey calls a handler if the request shows a key that works.
func (s *Server) withKey(w http.ResponseWriter, from *http.Request, handle func(request) (reply, error)) (reply, error) {
	hash, err := keyHashOf(from)
	if err != nil {
		return reply{}, err
	}
	r, release, err := s.admit(w, from, hash, false)
	if err != nil {
		return reply{}, err
	}
	defer release()
	return handle(r)
}

func keyHashOf(r *http.Request) (string, error) {
	if hash := r.Header.Get(keyHashHeader); hash != "" && isFromPeer(r) {
		return hash, nil
	}
	key := strings.TrimSpace(r.Header.Get("X-Api-Key"))
	if key == "" {
		return "", wire.Errorf(http.StatusUnauthorized,
			"this is not the address of a preview, and the request has no key for E2B's API; set E2B_API_KEY to one from `waxvm key create --e2b`")
	}
	hash, err := protocol.HashKey(key)
	if err != nil {
		return "", wire.Errorf(http.StatusUnauthorized, "%v", err)
	}
	return hash, nil
}

// withOptions gives a handler the request's body.
func withOptions[Options any](handle func(request, Options) (reply, error)) func(request) (reply, error) {
	return func(r request) (reply, error) {
		var options Options
		body, err := wire.ReadBody(r.Request, maxOptions)
		if err == nil {
			err = wire.DecodeOptions(body, &options)
		}
		if err != nil {
			return reply{}, err
		}
		return handle(r, options)
	}
}

// onSandbox also gives a handler the sandbox that the request's path names.
func onSandbox[Options any](handle func(request, *sandbox, Options) (reply, error)) func(request) (reply, error) {
	return withOptions(func(r request, options Options) (reply, error) {
		at, err := r.place()
		if err != nil {
			return reply{}, err
		}
		b, err := open(r.Context(), r.host, at)
		if err != nil {
			return reply{}, err
		}
		return handle(r, b, options)
	})
}

// place finds the sandbox that the request's path names. Another project's doesn't exist for the key.
func (r request) place() (*place, error) {
	at, err := r.server.directory.find(r.Context(), r.PathValue("id"))
	if err == nil && (at == nil || at.project != r.project) {
		return nil, errNoSandbox
	}
	return at, err
}

// refuse answers for the rest of E2B's API, such as volumes and secrets.
func refuse(r request) (reply, error) {
	return reply{}, wire.Unsupported(fmt.Sprintf("%.20s %.200s", r.Method, r.URL.EscapedPath()))
}

// identity is what every description of a sandbox has.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"` // required, though no SDK uses it
	EnvdVersion string `json:"envdVersion"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int64  `json:"memoryMB"`
}

func identityOf(info host.Info) identity {
	template := settingsIn(info.Spec).Template
	return identity{info.ID, template, template, "waxvm", envd.Version, info.Spec.CPUs, info.Spec.Memory >> 20}
}

// access is what a client needs to use a sandbox.
type access struct {
	identity
	Domain             string `json:"domain"`
	EnvdAccessToken    string `json:"envdAccessToken"`
	TrafficAccessToken string `json:"trafficAccessToken"`
}

// grant gives the key access to a sandbox.
func (r request) grant(b *sandbox) (*access, error) {
	preview, err := b.openPorts(r.Context(), r.limits)
	signer := r.server.signer
	return &access{identityOf(b.info), r.server.base.Authority(), signer.token(r.keyHash, b.id), signer.trafficToken(preview, r.keyHash, b.id)}, err
}
