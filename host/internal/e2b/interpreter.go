package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"strconv"
	"syscall"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/envd"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// interpreterPort is where the SDKs expect a code interpreter. It runs any code, so it needs a token even where ports are public.
const interpreterPort = 49999

// startInterpreter starts a template's code interpreter as a service, if the template has one.
func startInterpreter(ctx context.Context, session *host.Session) error {
	const program = "/usr/local/bin/code-interpreter"
	if _, err := session.Stat(ctx, program); errors.Is(err, syscall.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	cmd := session.Command(ctx, program)
	cmd.Service, cmd.Port, cmd.Restart = "code-interpreter", interpreterPort, true
	return cmd.Detach()
}

func (b *sandbox) serveInterpreter(w http.ResponseWriter, r *http.Request) {
	if b.NewEnv && r.URL.Path == "/execute" {
		if err := addVariables(r, envd.Variables(b.info.Spec.Env)); err != nil {
			wire.WriteError(w, err)
			return
		}
	}
	forwardToInterpreter(w, r, b.session)
}

// addVariables gives an execution the sandbox's variables, below its own. A kernel from a snapshot has only the snapshot's.
func addVariables(r *http.Request, variables map[string]string) error {
	var execution struct {
		Code      string            `json:"code"`
		ContextID *string           `json:"context_id"`
		Language  *string           `json:"language"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	body, err := wire.ReadBody(r, wire.MaxMessage)
	if err == nil {
		err = wire.Decode(body, &execution)
	}
	maps.Copy(variables, execution.EnvVars)
	execution.EnvVars = variables
	body, _ = json.Marshal(execution) // strings can't fail
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return err
}

// forwardToInterpreter carries a request to the guest. Of its headers, and of the response's, only the type of the content passes.
func forwardToInterpreter(w http.ResponseWriter, r *http.Request, session *host.Session) {
	onlyType := func(header http.Header) http.Header { return http.Header{"Content-Type": header["Content-Type"]} }
	proxy := httputil.ReverseProxy{
		Transport:     &http.Transport{DialContext: session.DialContext, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10},
		FlushInterval: -1,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", "localhost:"+strconv.Itoa(interpreterPort), ""
			p.Out.Header = onlyType(p.In.Header)
		},
		ModifyResponse: func(response *http.Response) error {
			response.Header = onlyType(response.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(err, syscall.ECONNREFUSED) {
				err = wire.Errorf(http.StatusBadRequest, "no code interpreter runs in this sandbox; create one from the template %s", interpreterTemplate)
			}
			wire.WriteError(w, err)
		},
		ErrorLog: log.New(io.Discard, "", 0), // a guest must not be able to write to the host's log
	}
	proxy.ServeHTTP(w, r)
}
