//go:build linux

package server

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/waxvm/waxvm/proto/errkind"
)

// protoMethods returns every method of every service in waxvm's protos, by its full name.
func protoMethods() map[string]protoreflect.MethodDescriptor {
	methods := map[string]protoreflect.MethodDescriptor{}
	protoregistry.GlobalFiles.RangeFilesByPackage("waxvm.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				methods[fmt.Sprintf("/%s/%s", service.FullName(), method.Name())] = method
			}
		}
		return true
	})
	return methods
}

func TestEveryMethodHasARuleOrIsOnlyForTheHost(t *testing.T) {
	for name, method := range protoMethods() {
		rule, err := ruleFor(name)
		switch method.Parent().Name() {
		case "MachineService", "EgressService":
			if !errkind.Permission.Matches(err) {
				t.Errorf("%s gave %v, want it refused", name, err)
			}
		case "CallService", "CheckpointService", "FileService", "PortService":
			if err != nil || !rule.toGuest {
				t.Errorf("%s needs a rule that forwards it to the guest (%v)", name, err)
			}
		default:
			if err != nil || rule.toGuest {
				t.Errorf("%s needs a rule that keeps it on the host (%v)", name, err)
			}
		}
	}
}

// Each method is named here, so that admitting a key to one takes a second thought.
func TestWhoMayCallWhat(t *testing.T) {
	want := map[role]string{
		anyone: "Check List",
		sessionKey: "Change CreatePreview Dial Diff Export Follow FollowActivity GetCaller GetLogs GetSession Interrupt List ListCalls ListSessions " +
			"LogActivity LookupUser PauseSession Read ReadBatch ReadLink RemovePreview Resize Run SendInput ServerReflectionInfo ServerReflectionInfo Signal SleepSession Stat " +
			"StatFS Undo VisitPreview WakeSession Watch WatchDir Write WriteBatch",
		projectKey: "AddImage AddStockImage CreateSession CreateSessionFromSnapshot CreateSnapshot ForkSession GetLoad GetProject GetSnapshot " +
			"Import ListImages ListProjects ListSnapshots MoveSessionToImage RemoveImage RemoveSession RemoveSnapshot RestoreSession SetSecret UpdateSession WatchEvents",
		operator: "CreateKey CreateProject Drain ListKeys RemoveKey RemoveProject UpdateProject",
	}
	got := map[role][]string{}
	for method, rule := range rules {
		got[rule.who] = append(got[rule.who], path.Base(method))
	}
	for who, methods := range got {
		if list := strings.Join(slices.Sorted(slices.Values(methods)), " "); list != want[who] {
			t.Errorf("the methods of role %d are %s", who, list)
		}
	}
}

func TestEveryMethodIsLoggedOrOnlyReads(t *testing.T) {
	reads := regexp.MustCompile(`/(Get|List|Follow|Watch|Read|Stat$|StatFS$|Diff$|Lookup|Check$|Visit|Wake|ServerReflection)\w*$`)
	perKeystroke := regexp.MustCompile(`/(SendInput|Resize)$`) // these would flood the log
	for method, rule := range rules {
		if rule.change == (reads.MatchString(method) || perKeystroke.MatchString(method)) {
			t.Errorf("the rule of %s has change: %t", method, rule.change)
		}
	}
}

// A rule that expects the wrong field in its method's request would panic in the server.
func TestEveryRuleFitsItsMethod(t *testing.T) {
	methods := protoMethods()
	for name, rule := range rules {
		method := methods[name]
		if method == nil && !strings.HasPrefix(name, "/grpc.") {
			t.Fatalf("the protos have no method %s", name)
		}
		if rule.session == nil {
			continue
		}
		requestType, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
		if err != nil {
			t.Fatal(err)
		}
		// If a request has both fields, then "name" names something other than the session.
		field := method.Input().Fields().ByName("session")
		if field == nil {
			field = method.Input().Fields().ByName("name")
		}
		request := requestType.New()
		request.Set(field, protoreflect.ValueOfString("box"))
		if got := rule.session(request.Interface()); got != "box" {
			t.Errorf("the rule of %s finds the session %q", name, got)
		}
	}
}
