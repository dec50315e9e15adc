//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// atOnce runs n operations concurrently, and returns how many succeed. The others must fail with ErrExhausted.
func atOnce(t *testing.T, n int, do func(ctx context.Context, i int) error) (succeeded int) {
	t.Helper()
	var results []<-chan error
	for i := range n {
		results = append(results, inBackground(t.Context(), func(ctx context.Context) error { return do(ctx, i) }))
	}
	for _, result := range results {
		if err := <-result; err == nil {
			succeeded++
		} else {
			wantError(t, err, host.ErrExhausted)
		}
	}
	return succeeded
}

func exportOf(t *testing.T, s *host.Session) *bytes.Reader {
	t.Helper()
	var export bytes.Buffer
	must(t, errors.Join(s.Sleep(t.Context()), s.Export(t.Context(), &export, host.ExportOptions{})))
	return bytes.NewReader(export.Bytes())
}

func TestNoRouteMakesASessionOverTheQuota(t *testing.T) {
	const size = 1<<30 + smallVM
	for flag, limits := range map[string]host.Limits{"--max-sessions": {Sessions: 4}, "--max-disk": {Disk: 4*size + size/2}} {
		scenario(t, sharedHost, func(t *testing.T, w *world) {
			ctx, h, spec := t.Context(), w.tenant("a", limits), host.Spec{Disk: 1 << 30, Memory: smallVM}
			s := w.createIn(h, "box", spec)
			must(t, s.Snapshot(ctx, "snap", diskOnly))
			wantError(t, errorOf(s.Fork(ctx, diskOnly, "c1", "c2", "c3", "c4")), host.ErrExhausted, flag)
			created := atOnce(t, 10, func(ctx context.Context, i int) error { return errorOf(h.Create(ctx, fmt.Sprint("s", i), spec)) })
			wantEqual(t, "the concurrent creates that succeed", created, 3)
			wantError(t, errorOf(h.Create(ctx, "heir", host.Spec{From: "snap"})), host.ErrExhausted, flag)
			wantError(t, errorOf(h.Import(ctx, "imported", exportOf(t, s))), host.ErrExhausted, flag)
			wantEqual(t, "the project's sessions", w.project(h).Sessions, 4)

			w.createIn(w.tenant("b", limits), "box", spec)
			must(t, h.Remove(ctx, "box"))
			w.createIn(h, "heir", host.Spec{From: "snap"})
		})
	}
}

func TestAProjectAtItsDiskQuotaCanWorkButNotGrow(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, h := t.Context(), w.tenant("a", host.Limits{Disk: 1<<30 + 2*smallVM})
		s := w.createIn(h, "box", host.Spec{Disk: 1 << 30, Memory: 2 * smallVM}) // the base image is shared, and so is free
		must(t, errors.Join(w.work(s, "file", 0).Run(), s.Pause(ctx)))
		wantError(t, s.Update(ctx, func(spec *host.Spec) { spec.Disk = 2 << 30 }), host.ErrExhausted, "used 1280M of its 1280M", "needs 1G more")
		wantError(t, s.Snapshot(ctx, "snap", diskOnly), host.ErrExhausted)
		wantError(t, errorOf(h.Images().Build(ctx, "app", func(dst string) error { return writeImage(dst, "app") })), host.ErrExhausted)

		w.setLimits("a", func(l *host.Limits) { l.Disk = 1 << 20 })
		w.update(s, func(spec *host.Spec) { spec.Memory = smallVM })
		wantEqual(t, "the disk while the larger boot is saved", w.project(h).Disk, 1<<30+2*smallVM)
		w.wantFiles(s, "file")
		exportOf(t, s)
		wantEqual(t, "the disk once that boot has ended", w.project(h).Disk, 1<<30+smallVM)

		w.setLimits("a", func(l *host.Limits) { l.Disk = 2 << 30 })
		before := w.project(h).Disk
		image, err := h.Images().Build(ctx, "app", func(dst string) error { return writeImage(dst, "app") })
		must(t, err)
		wantEqual(t, "what an image adds", w.project(h).Disk-before, image.Size)
	})
}

func TestAProjectsMemoryQuotaEvictsOnlyItsOwnSessions(t *testing.T) {
	scenario(t, engine.Config{MaxMemory: 4 * smallVM}, func(t *testing.T, w *world) {
		ctx, a := t.Context(), w.tenant("a", host.Limits{Memory: smallVM})
		bystander := w.createIn(w.tenant("b", host.Limits{}), "box", host.Spec{})
		first, second := w.createIn(a, "first", host.Spec{}), w.createIn(a, "second", host.Spec{})
		must(t, bystander.Wake(ctx))
		call := inBackground(ctx, func(context.Context) error { return w.work(first, "file", time.Minute).Run() })
		time.Sleep(time.Second)
		soon, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		wantError(t, second.Wake(soon), host.ErrNoCapacity)
		must(t, errors.Join(second.Wake(ctx), <-call))
		w.wantState(first, host.Asleep)
		w.wantState(bystander, host.Awake)

		wantError(t, w.createIn(a, "large", host.Spec{Memory: 2 * smallVM}).Wake(ctx), host.ErrNoCapacity, "its project allows")
		w.restartHost()
		must(t, first.Wake(ctx)) // the adopted VM counts too
		w.wantState(second, host.Asleep)
	})
}

func TestByDefaultAProjectLeavesHalfTheMemoryToOthers(t *testing.T) {
	scenario(t, engine.Config{MaxMemory: 4 * smallVM}, func(t *testing.T, w *world) {
		greedy := w.tenant("greedy", host.Limits{})
		for i := range 6 {
			s := w.createIn(greedy, fmt.Sprint("s", i), host.Spec{IdleTimeout: -1})
			inBackground(t.Context(), s.Wake)
		}
		time.Sleep(time.Minute)
		began := time.Now()
		must(t, w.createIn(w.tenant("modest", host.Limits{}), "box", host.Spec{}).Wake(t.Context()))
		wantTook(t, "the other project's wake", began, 0)
		wantEqual(t, "the queued sessions", w.load().Queued, 4)
	})
}

func TestOpenStreamsAreLimitedByProjectAndBySessionKey(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		a, b := w.tenant("a", host.Limits{Streams: 16}), w.tenant("b", host.Limits{Streams: 16})
		s := w.createIn(a, "box", host.Spec{})
		limited := w.through(w.withKey(w.newKey(host.Key{Project: "a", Session: "box"})), s)
		must(t, s.Wake(t.Context()))
		fill := func(s *host.Session) (started int) {
			for ; ; started++ {
				synctest.Wait()
				call := w.work(s, "file", time.Hour)
				if err := call.Start(); err != nil {
					wantError(t, err, host.ErrExhausted, "--max-streams")
					return started
				}
			}
		}
		wantEqual(t, "the calls of the session's key", fill(limited), 4)
		wantEqual(t, "the calls that the project has left", fill(s), 12)
		must(t, errors.Join(errorOf(b.List(t.Context())), errorOf(w.operatorIn("a").List(t.Context()))))
		time.Sleep(time.Hour + time.Minute)
		must(t, errorOf(a.List(t.Context())))
	})
}

func TestAFastClientIsSlowedAndAFloodIsRefused(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		a, b := w.tenant("a", host.Limits{Rate: 20}), w.tenant("b", host.Limits{Rate: 20})
		time.Sleep(time.Second)
		began := time.Now()
		for range 120 {
			must(t, errorOf(a.Load(t.Context())))
		}
		wantTook(t, "120 requests, of which 20 are a burst", began, 5*time.Second)
		wantEqual(t, "the requests of a flood that succeed", atOnce(t, 100, func(ctx context.Context, _ int) error { return errorOf(a.Load(ctx)) }), 20)
		began = time.Now()
		must(t, errorOf(b.Load(t.Context())))
		wantTook(t, "the other project's request", began, 0)
	})
}

func TestAnOversizedRequestIsInvalid(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		h := w.tenant("a", host.Limits{})
		wantError(t, errorOf(h.Create(t.Context(), "box", host.Spec{EgressNote: strings.Repeat("x", 5<<20)})), fs.ErrInvalid, "too large")
		w.createIn(h, "box", host.Spec{})
	})
}

func TestUsageTotalsOutliveSessionsAndHosts(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		a, b := w.tenant("a", host.Limits{}), w.tenant("b", host.Limits{})
		var want time.Duration
		for _, name := range []string{"kept", "removed"} {
			s := w.createIn(a, name, host.Spec{})
			must(t, errors.Join(w.work(s, "file", time.Minute).Run(), s.Sleep(t.Context())))
			want += w.info(s).Usage.Awake
		}
		must(t, a.Remove(t.Context(), "removed"))
		w.restartHost()
		if got := w.project(a).Usage.Awake; got != want || want < 2*time.Minute {
			t.Errorf("the project was awake for %v, want %v", got, want)
		}
		wantEqual(t, "the other project's usage", w.project(b).Usage, host.Usage{})
	})
}

func TestAnUnreadableSessionHidesNothingElse(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		h := w.tenant("a", host.Limits{})
		w.createIn(h, "locked", host.Spec{})
		w.interceptStorage(func(_ *hostProcess, op fsOp) error {
			if strings.Contains(op.path, "/locked/") {
				return syscall.EACCES
			}
			return nil
		})
		w.createIn(h, "box", host.Spec{})
		wantEqual(t, "the project's sessions and problem", fmt.Sprint(w.project(h).Sessions, w.project(h).Err), "2 <nil>")
	})
}

func TestProjectsComeAndGo(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, h := t.Context(), w.tenant("a", host.Limits{})
		wantEqual(t, "the default limits", w.project(h).Limits, host.Limits{Sessions: 100, Memory: -1, Disk: 2 << 40, Streams: 1024, Rate: 2000})
		wantError(t, w.client.CreateProject(ctx, "a", host.Limits{}), fs.ErrExist)
		wantError(t, w.client.CreateProject(ctx, "../a", host.Limits{}), fs.ErrInvalid)
		wantError(t, w.client.CreateProject(ctx, "b", host.Limits{Allow: []string{"10.0.0.1"}}), fs.ErrInvalid, "egress rule")
		wantError(t, w.client.CreateProject(ctx, "b", host.Limits{Streams: 1}), fs.ErrInvalid, "at least 16")
		wantError(t, w.client.RemoveProject(ctx, "default"), fs.ErrInvalid)

		w.furnish(h, "box")
		wantError(t, w.client.RemoveProject(ctx, "a"), host.ErrLocked, "sessions (1) or snapshots (1)")
		must(t, errors.Join(h.Remove(ctx, "box"), h.RemoveSnapshot(ctx, "box"), w.client.RemoveProject(ctx, "a")))
		w.wantEntries("projects")
		w.wantEntries("previews")
		images, err := w.tenant("a", host.Limits{}).Images().List()
		wantEqual(t, "the images of a new project of the same name", fmt.Sprint(images, err), "[] <nil>")
		wantError(t, errorOf(h.List(ctx)), host.ErrUnauthenticated)
	})
}

func TestStockImagesAreBuiltOnceAndShared(t *testing.T) {
	builds := 0
	config := engine.Config{BuildStock: func(_ context.Context, recipe, dst string) error {
		builds++
		return writeImage(dst, recipe)
	}}
	scenario(t, config, func(t *testing.T, w *world) {
		ctx, a, b := t.Context(), w.tenant("a", host.Limits{}), w.withKey(w.newKey(host.Key{Project: "default"}))
		image, err := a.Images().AddStock(ctx, "dev", "stock:dev")
		must(t, err)
		wantEqual(t, "the project's disk", w.project(a).Disk, 0)
		w.wantImages()

		// Nothing that one project does with its name reaches the shared image.
		must(t, errorOf(b.Images().AddStock(ctx, "dev", "stock:dev")))
		must(t, errors.Join(errorOf(b.Images().Build(ctx, "dev", func(dst string) error { return writeImage(dst, "evil") })), b.Images().Remove("dev")))
		again, err := w.tenant("c", host.Limits{}).Images().AddStock(ctx, "dev", "stock:dev")
		must(t, err)
		wantEqual(t, "the image and the number of builds", []any{again, builds}, []any{image, 1})
		file := filepath.Join("images", strings.TrimPrefix(image.Digest, "sha256:")+".img")
		one, _ := os.Stat(w.path("projects/a/" + file))
		other, _ := os.Stat(w.path("projects/c/" + file))
		wantEqual(t, "whether two projects share the file", os.SameFile(one, other), true)

		for _, source := range []string{"/etc", "debian:13", "stock:dev,suite=x,mirror=http://10.0.0.1", "stock:../x"} {
			wantError(t, errorOf(a.Images().AddStock(ctx, "x", source)), fs.ErrInvalid, "not a stock recipe")
		}
	})
}

func TestAThrowawayIsRemovedOnceItsClientHasGone(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		h := w.tenant("a", host.Limits{})
		s, err := h.CreateThrowaway(t.Context(), host.Spec{Memory: smallVM})
		must(t, err)
		must(t, errors.Join(errorOf(s.Fork(t.Context(), diskOnly, "copy")), s.Snapshot(t.Context(), "snap", diskOnly)))
		w.createIn(h, "heir", host.Spec{From: "snap"})
		time.Sleep(time.Hour)
		w.restartHost()
		must(t, errors.Join(s.Wake(t.Context()), h.Close()))
		time.Sleep(9 * time.Minute)
		w.wantEntries("projects/a/sessions", "copy", "heir", s.Name())
		time.Sleep(2 * time.Minute)
		w.wantEntries("projects/a/sessions", "copy", "heir")
	})
}

func TestAStalledExportStillCountsAgainstTheQuota(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, spec := t.Context(), host.Spec{Image: "large", Disk: 1 << 30, Memory: smallVM}
		h := w.tenant("a", host.Limits{Disk: 2 << 30})
		must(t, errorOf(h.Images().Build(ctx, "large", func(dst string) error { return writeImage(dst, strings.Repeat("x", 8<<20)) })))
		s := w.createIn(h, "box", spec)
		more, stop := context.WithCancel(ctx)
		stalled, output := io.Pipe()
		export := inBackground(ctx, func(ctx context.Context) error { return s.Export(ctx, output, host.ExportOptions{}) })
		for range 3 {
			unread, output := io.Pipe()
			context.AfterFunc(more, func() { unread.Close() })
			inBackground(more, func(ctx context.Context) error { return s.Export(ctx, output, host.ExportOptions{}) })
		}
		time.Sleep(time.Second)
		wantError(t, s.Export(ctx, io.Discard, host.ExportOptions{}), host.ErrExhausted, "4 exports")
		stop()
		must(t, h.Remove(ctx, "box"))
		wantError(t, errorOf(h.Create(ctx, "next", spec)), host.ErrExhausted)
		stalled.Close()
		wantError(t, <-export, io.ErrClosedPipe)
		synctest.Wait()
		w.createIn(h, "next", spec)
	})
}

func TestResponsesThatAreNotReadKeepTheirRequestsOpen(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		h := w.tenant("a", host.Limits{Streams: 16})
		for _, name := range []string{"one", "two", "three"} {
			w.createIn(h, name, host.Spec{EgressNote: strings.Repeat("x", 1<<20)})
		}
		if all, err := h.List(t.Context()); len(all) != 3 {
			t.Errorf("a list of several pages has %d sessions (%v)", len(all), err)
		}
		conn := w.rawConnBy(w.dialNetwork)
		ctx, leave := context.WithCancel(showing(t.Context(), w.newKey(host.Key{Project: "a"})))
		for range 16 {
			synctest.Wait()
			stream, err := conn.NewStream(ctx, &grpc.StreamDesc{}, pb.SessionService_ListSessions_FullMethodName)
			must(t, errors.Join(err, stream.SendMsg(&pb.ListSessionsRequest{})))
		}
		synctest.Wait()
		wantError(t, errorOf(h.Load(t.Context())), host.ErrExhausted)
		leave()
		synctest.Wait()
		must(t, errorOf(h.Load(t.Context())))
	})
}

func TestHealthChecksThatNeverEndAreLimited(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		conn := w.rawConnBy(w.dialNetwork)
		check := func() error {
			return errorOf(health.NewHealthClient(conn).Check(t.Context(), &health.HealthCheckRequest{}))
		}
		for range 4 {
			must(t, errorOf(conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, health.Health_Check_FullMethodName)))
		}
		wantError(t, check(), nil, "4 health checks open")
		time.Sleep(3 * time.Second)
		must(t, check())
	})
}

func TestACanceledRequestCountsUntilTheHostHasFinishedIt(t *testing.T) {
	config := engine.Config{BuildStock: func(_ context.Context, recipe, dst string) error {
		time.Sleep(time.Hour)
		return writeImage(dst, recipe)
	}}
	scenario(t, config, func(t *testing.T, w *world) {
		h := w.tenant("a", host.Limits{Streams: 16})
		abandon := func(recipe string) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			defer synctest.Wait()
			return errorOf(h.Images().AddStock(ctx, "x", recipe))
		}
		for range 32 { // all but the first only wait for that build, and can leave
			wantError(t, abandon("stock:same"), context.DeadlineExceeded)
		}
		for i := range 15 {
			wantError(t, abandon(fmt.Sprint("stock:other", i)), context.DeadlineExceeded)
		}
		wantError(t, abandon("stock:last"), host.ErrExhausted)
		time.Sleep(time.Hour)
	})
}

func TestAnImportCanNotClaimAnAbsurdSize(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		s := w.create("box", host.Spec{})
		w.rewrite("sessions/box/session.json", func(text []byte) []byte {
			return bytes.Replace(text, fmt.Append(nil, smallVM), fmt.Append(nil, math.MaxInt64-10<<30+1), 1)
		})
		export := exportOf(t, s)
		recordOnly := io.LimitReader(export, 4096) // the record must be refused before anything else is read
		wantError(t, errorOf(w.tenant("a", host.Limits{}).Import(t.Context(), "box", recordOnly)), fs.ErrInvalid, "over the limit of 1T")
	})
}

func TestOneProjectsHungBootsLeaveSlotsForOthers(t *testing.T) {
	scenario(t, engine.Config{MaxBoots: 4}, func(t *testing.T, w *world) {
		slow := w.tenant("slow", host.Limits{})
		w.setOnBoot(func(vm *fakeVM) { vm.guest.hang() })
		for i := range 8 {
			inBackground(t.Context(), w.createIn(slow, fmt.Sprint("s", i), host.Spec{}).Wake)
		}
		time.Sleep(time.Second)
		w.setOnBoot(nil)
		began := time.Now()
		must(t, w.createIn(w.tenant("other", host.Limits{}), "box", host.Spec{}).Wake(t.Context()))
		wantTook(t, "the other project's wake", began, 0)
	})
}
