package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/waxvm/waxvm/host"
)

const maxScript = 64 << 10

var spec = host.Spec{IdleTimeout: 5 * time.Minute, CallTimeout: 10 * time.Minute}

type service struct{ host *host.Host }

// sessionName derives a valid session name from a user's name, which may be any text.
func sessionName(user string) string {
	return fmt.Sprintf("user-%.20x", sha256.Sum256([]byte(user)))
}

// sessionOf returns a user's session, and makes it on their first visit.
func (s service) sessionOf(ctx context.Context, user string) (*host.Session, error) {
	session, err := s.host.Create(ctx, sessionName(user), spec)
	if errors.Is(err, fs.ErrExist) {
		return s.host.Session(ctx, sessionName(user))
	}
	return session, err
}

// start runs a script, and leaves it running. Its ID makes the request safe to repeat.
func (s service) start(w http.ResponseWriter, r *http.Request) {
	script, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxScript))
	if err != nil {
		http.Error(w, "send a script of up to 64 KiB", http.StatusRequestEntityTooLarge)
		return
	}
	session, err := s.sessionOf(r.Context(), r.PathValue("user"))
	if err != nil {
		refuse(w, err)
		return
	}
	cmd := session.Command(r.Context(), string(script))
	cmd.ID = r.PathValue("id")
	cmd.Shell = "main"
	cmd.Stdout, cmd.Stderr = io.Discard, io.Discard // using one writer keeps stdout and stderr in order
	if err := cmd.Detach(); err != nil && cmd.Result == nil {
		refuse(w, err)
		return
	}
	w.WriteHeader(http.StatusAccepted)
}

// follow streams a call from where the client left off. The guest keeps the output, and an event's ID is an offset into it.
func (s service) follow(w http.ResponseWriter, r *http.Request) {
	last := cmp.Or(r.Header.Get("Last-Event-ID"), "0")
	if last == endID {
		w.WriteHeader(http.StatusNoContent) // this tells a browser to stop reconnecting
		return
	}
	offset, err := strconv.ParseInt(last, 10, 64)
	if err != nil || offset < 0 {
		http.Error(w, "Last-Event-ID is not one that was sent", http.StatusBadRequest)
		return
	}
	session, err := s.host.Session(r.Context(), sessionName(r.PathValue("user")))
	if err != nil {
		refuse(w, err)
		return
	}
	events := startStream(w)
	for event, err := range session.Follow(r.Context(), r.PathValue("id"), offset) {
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
			events.send("unknown", endID, "no call has this ID")
		} else if err == nil { // after any other error the stream just ends, and the client reconnects
			events.relay(event)
		}
	}
}

func refuse(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		http.Error(w, "this user has run nothing yet", http.StatusNotFound)
	case errors.Is(err, fs.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, host.ErrIDConflict):
		http.Error(w, "this ID belongs to another script", http.StatusConflict)
	default:
		slog.Error("can't serve a request", "error", err)
		http.Error(w, "try again later", http.StatusServiceUnavailable)
	}
}
