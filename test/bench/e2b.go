package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// loginShell is how E2B's SDKs run the command `true`.
var loginShell = []string{"/bin/bash", "-l", "-c", "true"}

// e2bCalls times one command in one session, through one listener: by E2B's API, and by waxvm's own with the same key.
func e2bCalls(ctx context.Context, b *bench) error {
	return b.withSharedHost(ctx, "http", func(h sharedHost) error { return timeE2BCalls(ctx, b, h) })
}

func timeE2BCalls(ctx context.Context, b *bench, h sharedHost) (err error) {
	const template = "bench"
	if _, err := h.operator.Images().Add(ctx, template, b.asset("base.img")); err != nil {
		return err
	}
	sandbox := &e2bSandbox{url: h.url, client: &http.Client{Transport: new(http.Transport)}}
	defer sandbox.client.CloseIdleConnections()
	if err := sandbox.create(ctx, h.key, template); err != nil {
		return err
	}
	sessions, err := h.client.List(ctx)
	if err != nil || len(sessions) != 1 {
		return errors.Join(fmt.Errorf("one sandbox is listed as %d sessions", len(sessions)), err)
	}
	defer func() { err = errors.Join(err, h.operator.Remove(context.WithoutCancel(ctx), sessions[0].Name)) }()
	s, err := h.client.Session(ctx, sessions[0].Name)
	if err != nil {
		return err
	}
	times, err := alternate(b.rounds*callsPerRound, spaced(
		timing(func() error { return sandbox.run(ctx, loginShell) }),
		timing(func() error { return s.Command(ctx, loginShell[0], loginShell[1:]...).Run() }),
	)...)
	if err != nil {
		return err
	}
	b.record("e2b_call_ms", times[0], "`bash -l -c true` by E2B's API, over HTTP on loopback")
	b.record("e2b_call_vs_native", times[0].over(times[1]), "over the same by waxvm's API, with a key; target: at most 1.3")
	return nil
}

// An e2bSandbox sends the requests that E2B's SDKs send when they route by header.
type e2bSandbox struct {
	url    string
	client *http.Client

	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
}

func (s *e2bSandbox) create(ctx context.Context, key, template string) error {
	_, digits, _ := strings.Cut(key, "_")
	reply, err := s.post(ctx, "/v2/sandboxes", fmt.Appendf(nil, `{"templateID": %q, "timeout": 3600}`, template),
		http.Header{"Content-Type": {"application/json"}, "X-Api-Key": {"e2b_" + digits}})
	if err != nil {
		return err
	}
	return json.Unmarshal(reply, s)
}

// run runs a command, and reads its events. In the Connect protocol, each message of a stream comes after
// a byte of flags and its length.
func (s *e2bSandbox) run(ctx context.Context, args []string) error {
	start, err := json.Marshal(map[string]any{"process": map[string]any{"cmd": args[0], "args": args[1:]}, "stdin": false})
	if err != nil {
		return err
	}
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start))), start...)
	reply, err := s.post(ctx, "/process.Process/Start", body, http.Header{
		"Content-Type": {"application/connect+json"}, "Connect-Protocol-Version": {"1"},
		"Connect-Timeout-Ms": {"60000"}, "Keepalive-Ping-Interval": {"50"},
		"E2b-Sandbox-Id": {s.ID}, "E2b-Sandbox-Port": {"49983"}, "X-Access-Token": {s.Token},
	})
	if err != nil {
		return err
	}
	const prefix = 5
	for rest := reply; len(rest) >= prefix; {
		end := min(len(rest), prefix+int(binary.BigEndian.Uint32(rest[1:])))
		var message struct {
			Event struct{ End *struct{ ExitCode int } }
		}
		if json.Unmarshal(rest[prefix:end], &message) == nil && message.Event.End != nil && message.Event.End.ExitCode == 0 {
			return nil
		}
		rest = rest[end:]
	}
	return fmt.Errorf("the command did not succeed: %q", reply)
}

// post returns the whole body of the answer to a request, so that the connection can be used again.
func (s *e2bSandbox) post(ctx context.Context, path string, body []byte, header http.Header) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("POST %s: %s: %s", path, response.Status, reply)
	}
	return reply, err
}
