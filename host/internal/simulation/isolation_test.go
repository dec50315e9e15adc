//go:build linux

package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/engine"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// These tests walk every RPC in the protos, so they cover a new RPC without being changed.

const previewURL = "https://previews.test"

var sharedHost = engine.Config{Gateway: unusedGateway{}, PreviewURL: previewURL}

type unusedGateway struct{ outbound.Gateway }

func (unusedGateway) Authority(string) ([]byte, error) { return nil, nil }

func allMethods() (methods []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("waxvm.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for j := range file.Services().Get(i).Methods().Len() {
				methods = append(methods, file.Services().Get(i).Methods().Get(j))
			}
		}
		return true
	})
	slices.SortFunc(methods, func(a, b protoreflect.MethodDescriptor) int {
		return strings.Compare(string(a.FullName()), string(b.FullName()))
	})
	return methods
}

// callMethod sends a method one request, and returns its responses in the next 10 seconds.
func callMethod(ctx context.Context, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, request proto.Message) (responses []string, _ error) {
	ctx, cancel := context.WithCancel(ctx) // with a deadline, the server could end the stream first
	defer cancel()
	defer time.AfterFunc(10*time.Second, cancel).Stop()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err == nil {
		_ = stream.SendMsg(request) // RecvMsg reports the error
		_ = stream.CloseSend()
	}
	for err == nil {
		response := dynamicpb.NewMessage(method.Output())
		if err = stream.RecvMsg(response); err == nil {
			responses = append(responses, protojson.Format(response))
		}
	}
	if ctx.Err() != nil {
		return responses, ctx.Err()
	}
	return responses, err
}

func TestEveryMethodNeedsAKeyThatWorks(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		w.create("box", host.Spec{})
		removed := w.newKey(host.Key{Name: "removed", Project: "default"})
		expired := w.newKey(host.Key{Project: "default", Expires: time.Now().Add(time.Minute)})
		must(t, w.client.RemoveKey(t.Context(), "removed"))
		time.Sleep(time.Minute)
		conn, ctx := w.rawConnBy(w.dialNetwork), toSession(t.Context(), "box")
		for what, ctx := range map[string]context.Context{
			"no key": ctx, "a malformed key": showing(ctx, "x"), "a wrong key": showing(ctx, protocol.NewKey()),
			"a removed key": showing(ctx, removed), "an expired key": showing(ctx, expired),
		} {
			for _, method := range allMethods() {
				_, err := callMethod(ctx, conn, method, aimedAt(method, target{name: "box"}))
				wantEqual(t, fmt.Sprint(method.Name(), " with ", what), status.Code(err), codes.Unauthenticated)
			}
		}
		w.wantBoots(0)
	})
}

// A target is all that an outsider might know or guess of another's session.
type target struct{ name, id, token, digest string }

// aimedAt returns a request whose fields all refer to the target, as far as they can.
func aimedAt(method protoreflect.MethodDescriptor, at target) proto.Message {
	request := dynamicpb.NewMessage(method.Input())
	values := map[protoreflect.Name]any{
		"name": at.name, "session": at.name, "session_id": at.id, "port": uint32(80), "recipe": "stock:none",
		"copies": "copy", "tokens": at.token,
		"spec":  (&pb.Spec{Image: at.name, From: at.name, ImageDigest: &at.digest}).ProtoReflect(),
		"start": (&pb.Start{Id: []byte("call")}).ProtoReflect(),
	}
	for name, value := range values {
		switch field := method.Input().Fields().ByName(name); {
		case field == nil:
		case field.IsList():
			request.Mutable(field).List().Append(protoreflect.ValueOf(value))
		default:
			request.Set(field, protoreflect.ValueOf(value))
		}
	}
	return request
}

// furnish gives a project an awake session, a snapshot, an image, a secret and a preview, all under one name.
func (w *world) furnish(h *host.Host, name string) (*host.Session, target) {
	w.t.Helper()
	ctx := w.t.Context()
	image, err := h.Images().Build(ctx, name, func(dst string) error { return writeImage(dst, "private") })
	must(w.t, err)
	s := w.createIn(h, name, host.Spec{Image: name, IdleTimeout: -1, Secrets: []host.Secret{{Name: "KEY", Hosts: []string{"a.test"}}}})
	call := w.work(s, "private", 0)
	call.ID = "call"
	must(w.t, errors.Join(s.SetSecret(ctx, "KEY", "value"), call.Run(), s.Snapshot(ctx, name, diskOnly)))
	preview, err := s.Preview(ctx, 80, host.PreviewOptions{})
	must(w.t, err)
	return s, target{name, w.info(s).ID, preview.Token, image.Digest}
}

// changeable matches what differs between two runs of the same scenario: times, random IDs, and the space that JSON gets.
var changeable = regexp.MustCompile(`"\d{4}-\d\d-\d\dT[^"]*"|\b[A-Za-z2-7]{26}\b|sha256:\w+|\s+`)

// observe calls every RPC with a key, aimed at a target, and returns what the caller learns from each.
func (w *world) observe(key string, at target) map[string]string {
	conn, seen := w.rawConnBy(w.dialNetwork), map[string]string{}
	ctx := toSession(showing(w.t.Context(), key), at.name)
	for variant, ctx := range map[string]context.Context{
		"by name":    ctx,
		"by ID":      metadata.AppendToOutgoingContext(ctx, protocol.SessionIDHeader, at.id),
		"by project": metadata.AppendToOutgoingContext(ctx, protocol.ProjectHeader, "box"),
	} {
		for _, method := range allMethods() {
			responses, err := callMethod(ctx, conn, method, aimedAt(method, at))
			seen[fmt.Sprint(method.FullName(), " ", variant)] = changeable.ReplaceAllString(fmt.Sprint(responses, err), "")
		}
	}
	return seen
}

// An outsider must get the same answers from a host on which the target exists as from one on which it doesn't.
func TestAKeyLearnsNothingOfWhatIsNotItsOwn(t *testing.T) {
	for name, outsider := range map[string]struct {
		key     host.Key
		targets []string // the projects that have the target
	}{
		"another project":     {host.Key{Name: "k", Project: "other"}, []string{"box", "default"}},
		"the default project": {host.Key{Name: "k", Project: "default"}, []string{"box"}},
		"another session":     {host.Key{Name: "k", Project: "other", Session: "own"}, []string{"other"}},
	} {
		t.Run(name, func(t *testing.T) {
			var with, without map[string]string
			prepare := func(w *world) (key string) {
				_ = w.client.CreateProject(w.t.Context(), outsider.key.Project, host.Limits{}) // the default project exists
				w.setLimits(outsider.key.Project, func(l *host.Limits) { l.Disk = 1 << 40 })
				w.createIn(w.operatorIn(outsider.key.Project), "own", host.Spec{})
				return w.newKey(outsider.key)
			}
			var at target
			scenario(t, sharedHost, func(t *testing.T, w *world) {
				key := prepare(w)
				var sessions []*host.Session
				for _, project := range outsider.targets {
					_ = w.client.CreateProject(t.Context(), project, host.Limits{})
					var s *host.Session
					s, at = w.furnish(w.operatorIn(project), "box")
					sessions = append(sessions, s)
				}
				with = w.observe(key, at)
				for _, s := range sessions {
					w.wantState(s, host.Awake)
					w.wantFiles(s, "private")
				}
				w.wantBoots(len(sessions))
			})
			scenario(t, sharedHost, func(_ *testing.T, w *world) { without = w.observe(prepare(w), at) })
			for _, call := range slices.Sorted(maps.Keys(with)) {
				if with[call] != without[call] {
					t.Errorf("%s gives\n%s\nbut without the target it gives\n%s", call, with[call], without[call])
				}
			}
		})
	}
}

// The control of the test above: the same requests do tell the target's owner that the target exists.
func TestAnOwnerLearnsOfItsOwn(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		key := w.newKey(host.Key{Project: "box"})
		_, at := w.furnish(w.withKey(key), "box")
		conn, ctx := w.rawConnBy(w.dialNetwork), toSession(showing(t.Context(), key), "box")
		for _, method := range allMethods() {
			if slices.Contains([]protoreflect.Name{"Run", "GetSession", "GetSnapshot", "ListImages", "VisitPreview", "GetProject"}, method.Name()) {
				if responses, err := callMethod(ctx, conn, method, aimedAt(method, at)); len(responses) == 0 {
					t.Errorf("%s gave only %v", method.Name(), err)
				}
			}
		}
	})
}

func TestProjectsUseTheSameNamesApart(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		ctx, hosts := t.Context(), map[string]*host.Host{"a": w.tenant("a", host.Limits{}), "b": w.tenant("b", host.Limits{}), "default": w.client}
		for project, h := range hosts {
			must(t, errorOf(h.Images().Build(ctx, "app", func(dst string) error { return writeImage(dst, project) })))
			s := w.createIn(h, "box", host.Spec{Image: "app"})
			call := w.work(s, project, 0)
			call.ID = "same"
			must(t, errors.Join(call.Run(), s.Snapshot(ctx, "snap", diskOnly)))
		}
		w.restartHost()
		for project, h := range hosts {
			w.wantFiles(w.createIn(h, "heir", host.Spec{From: "snap"}), project)
		}
		must(t, errors.Join(hosts["a"].Remove(ctx, "box"), hosts["a"].RemoveSnapshot(ctx, "snap"), hosts["a"].Images().Remove("app")))
		w.wantFiles(w.createIn(hosts["b"], "later", host.Spec{From: "snap"}), "b")
		w.wantBoots(7) // the new host adopted the first three
	})
}

func TestADigestGivesNoAccessToAnImage(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		for _, owner := range []*host.Host{w.client, w.tenant("owner", host.Limits{})} {
			s, _ := w.furnish(owner, "box")
			var export bytes.Buffer
			must(t, errors.Join(s.Sleep(t.Context()), s.Export(t.Context(), &export, host.ExportOptions{WithoutImages: true})))
			thief := w.withKey(w.newKey(host.Key{Project: "thief"}))
			wantError(t, errorOf(thief.Import(t.Context(), "box", bytes.NewReader(export.Bytes()))), fs.ErrNotExist, "only names its image")
			must(t, errorOf(owner.Import(t.Context(), "copy", &export)))
		}
	})
}

func TestEventsAndLoadAreTheProjectsOwn(t *testing.T) {
	scenario(t, sharedHost, func(t *testing.T, w *world) {
		a, b := w.tenant("a", host.Limits{}), w.tenant("b", host.Limits{})
		events, err := b.Events(t.Context())
		must(t, err)
		must(t, errors.Join(w.createIn(a, "theirs", host.Spec{}).Wake(t.Context()), w.createIn(b, "ours", host.Spec{}).Wake(t.Context())))
		for event, err := range events {
			must(t, err)
			wantEqual(t, "the session of the first event", event.Session, "ours")
			break
		}
		load, err := b.Load(t.Context())
		must(t, err)
		wantEqual(t, "the project's load", load, host.Load{Awake: 1, AwakeMemory: smallVM, FreeDisk: 2<<40 - 10<<30 - smallVM})
		wantEqual(t, "the host's awake sessions", w.load().Awake, 2)
	})
}
