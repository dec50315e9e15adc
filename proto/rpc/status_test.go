package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func TestKindsHaveTheirWireNumbers(t *testing.T) {
	names := map[errkind.Kind]string{
		errkind.Other: "UNSPECIFIED", errkind.Invalid: "INVALID", errkind.NotFound: "NOT_FOUND", errkind.Exists: "EXISTS",
		errkind.Permission: "PERMISSION", errkind.IDConflict: "ID_CONFLICT", errkind.Interrupted: "INTERRUPTED",
		errkind.Exhausted: "EXHAUSTED", errkind.Damaged: "DAMAGED", errkind.NewerFormat: "NEWER_FORMAT", errkind.Locked: "LOCKED",
		errkind.Closed: "CLOSED", errkind.NoCapacity: "NO_CAPACITY", errkind.LowDisk: "LOW_DISK", errkind.Draining: "DRAINING",
		errkind.Unauthenticated: "UNAUTHENTICATED", errkind.Unreachable: "UNREACHABLE",
	}
	for number, name := range pb.ErrorKind_name {
		if got := "ERROR_KIND_" + names[errkind.Kind(number)]; got != name {
			t.Errorf("kind %d is %s in Go, and %s on the wire", number, got, name)
		}
	}
}

func TestErrorSurvivesTheWire(t *testing.T) {
	for number := range pb.ErrorKind_name {
		sent := fmt.Errorf("\xff: %w", &errkind.Error{Kind: errkind.Kind(number), Message: "no", Errno: number})
		got, _ := errors.AsType[*errkind.Error](fromStatus(ToStatus(sent)))
		if want := (errkind.Error{Kind: errkind.Kind(number), Message: "\ufffd: no", Errno: number}); got == nil || *got != want {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
}

func TestOnlyTheTransportsErrorsLackAKind(t *testing.T) {
	for _, err := range []error{nil, context.Canceled, status.Error(codes.NotFound, "from gRPC itself")} {
		if got := fromStatus(ToStatus(err)); !errors.Is(got, err) {
			t.Errorf("%v became %#v", err, got)
		}
	}
	if got := fromStatus(ToStatus(io.ErrShortWrite)); !errkind.Other.Matches(got) {
		t.Errorf("a handler's own failure became %#v", got)
	}
}
