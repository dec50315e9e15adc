//go:build linux

package simulation

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
)

func TestDrainReturnsAtTheInstantTheCallEnds(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		call := w.work(s, "file", time.Minute)
		must(t, call.Start())
		began := time.Now()
		must(t, w.client.Drain(t.Context()))
		wantEqual(t, "the drain's duration", time.Since(began), time.Minute)
		must(t, call.Wait())
		w.wantState(s, host.Awake)
	})
}

func TestDrainDoesNotWaitForADetachedCall(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		must(t, withID(w.work(w.create("box", host.Spec{}), "file", time.Minute)).Detach())
		began := time.Now()
		must(t, w.client.Drain(t.Context()))
		wantTook(t, "the drain", began, 0)
	})
}

func TestDrainingHostRefusesNewCallsAndStillKills(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.through(w.localClient(), w.create("box", host.Spec{}))
		running := w.work(s, "running", time.Hour)
		must(t, running.Start())
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, w.client.Drain(brief), context.DeadlineExceeded)
		wantEqual(t, "Load.Draining", w.load().Draining, true)

		wantError(t, w.work(s, "late", 0).Run(), host.ErrDraining)
		wantError(t, withID(w.work(s, "late", 0)).Run(), host.ErrDraining)
		w.wantRuns("late", 0)
		must(t, running.Kill())
		wantError(t, running.Wait(), nil, "signal")
		must(t, w.client.Drain(t.Context()))
	})
}

func TestDrainEmptiesTheQueue(t *testing.T) {
	scenario(t, memoryFor(1), func(t *testing.T, w *world) {
		w.createAwake("resident", host.Spec{IdleTimeout: -1})
		woke := inBackground(t.Context(), w.through(w.localClient(), w.create("queued", host.Spec{})).Wake)
		wantEqual(t, "the queue's length", w.load().Queued, 1)
		must(t, w.client.Drain(t.Context()))
		wantError(t, <-woke, host.ErrDraining)
	})
}

func TestDrainWaitsForAnImport(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		stream := w.export(w.create("source", host.Spec{}), host.ExportOptions{})
		input, feed := io.Pipe()
		imported := inBackground(t.Context(), func(ctx context.Context) error { return errorOf(w.client.Import(ctx, "copy", input)) })
		time.AfterFunc(time.Minute, func() { feed.CloseWithError(errorOf(feed.Write(stream))) })
		synctest.Wait()
		began := time.Now()
		must(t, w.client.Drain(t.Context()))
		wantTook(t, "the drain", began, time.Minute)
		must(t, <-imported)
	})
}

func TestRemoteCallWaitsOutADrainForTheNextHost(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		s := w.createAwake("box", host.Spec{})
		must(t, w.client.Drain(t.Context()))
		ran := inBackground(t.Context(), func(context.Context) error { return w.work(s, "file", 0).Run() })
		time.Sleep(10 * time.Second)
		w.wantRuns("file", 0)
		w.restartHost()
		must(t, <-ran)
		w.wantRuns("file", 1)
		w.wantBoots(1)
	})
}

func TestHealthCheckFailsOnceTheHostDrains(t *testing.T) {
	scenario(t, engine.Config{}, func(t *testing.T, w *world) {
		health := grpc_health_v1.NewHealthClient(w.rawConn())
		wantStatus := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) {
			synctest.Wait()
			response, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			must(t, err)
			wantEqual(t, "the health", response.GetStatus(), want)
		}
		wantStatus(grpc_health_v1.HealthCheckResponse_SERVING)
		must(t, w.client.Drain(t.Context()))
		wantStatus(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	})
}
