//go:build linux

package simulation

import (
	"cmp"
	"context"
	"net"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
)

// This file has the helpers of the scenarios with projects and keys.

// newKey makes a key, and its project unless that exists.
func (w *world) newKey(key host.Key) string {
	w.t.Helper()
	_ = w.client.CreateProject(w.t.Context(), key.Project, host.Limits{}) // if this fails, so does the next step
	secret, err := w.client.CreateKey(w.t.Context(), key)
	must(w.t, err)
	return secret
}

func (w *world) tryKey(key string) (*host.Host, error) {
	h, err := host.ConnectRemote(w.t.Context(), host.Remote{
		URL: "http://localhost:1", Key: key, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return w.dialNetwork(ctx) },
	})
	if err == nil {
		w.t.Cleanup(func() { h.Close() })
	}
	return h, err
}

func (w *world) withKey(key string) *host.Host {
	w.t.Helper()
	h, err := w.tryKey(key)
	must(w.t, err)
	return h
}

// tenant makes a project, and returns a client that has a key of the same name.
func (w *world) tenant(project string, limits host.Limits) *host.Host {
	w.t.Helper()
	must(w.t, w.client.CreateProject(w.t.Context(), project, limits))
	return w.withKey(w.newKey(host.Key{Name: project, Project: project}))
}

// operatorIn returns the operator's client, acting in a project.
func (w *world) operatorIn(project string) *host.Host {
	w.t.Helper()
	h, err := w.client.InProject(w.t.Context(), project)
	must(w.t, err)
	return h
}

// createIn is create for another client.
func (w *world) createIn(h *host.Host, name string, spec host.Spec) *host.Session {
	w.t.Helper()
	if spec.From == "" {
		spec.Memory = cmp.Or(spec.Memory, smallVM)
	}
	s, err := h.Create(w.t.Context(), name, spec)
	must(w.t, err)
	return s
}

func (w *world) setLimits(project string, change func(*host.Limits)) {
	w.t.Helper()
	must(w.t, w.client.UpdateProject(w.t.Context(), project, change))
}

// project returns the only project that a client with a key can see.
func (w *world) project(h *host.Host) host.Project {
	w.t.Helper()
	all, err := h.Projects(w.t.Context())
	if err != nil || len(all) != 1 {
		w.t.Fatalf("the key sees the projects %v (%v)", all, err)
	}
	return all[0]
}

func showing(ctx context.Context, key string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, protocol.KeyHeader, protocol.KeyScheme+key)
}
