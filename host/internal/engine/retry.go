//go:build linux

package engine

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
)

// A client that loses its connection sends its request again. These checks keep that from taking effect twice.

const (
	maxRequestID      = 64
	maxUpdateRequests = 32 // how many of a session's last updates are known by their ids
)

func checkRequestID(id string) error {
	if len(id) > maxRequestID {
		return errkind.Invalid.Errorf("the request id has %d bytes, and the limit is %d", len(id), maxRequestID)
	}
	return nil
}

// createOnce calls create, unless an attempt of the same request has made the session or snapshot already.
func createOnce(shelf state.Shelf, name, requestID string, create func() error) error {
	if err := checkRequestID(requestID); err != nil || shelf.MadeBy(name, requestID) {
		return err
	}
	err := create()
	if kind, _ := errkind.Of(err); kind == errkind.Exists && shelf.MadeBy(name, requestID) {
		return nil // an earlier attempt was still under way
	}
	return err
}

// checkCreated refuses to take a session or snapshot for an earlier one of the same name. Without a time, any will do.
func checkCreated(dir state.Dir, created *timestamppb.Timestamp) error {
	if created == nil {
		return nil
	}
	stored, err := dir.Load()
	if state.IsTransient(err) {
		return err
	}
	if err == nil && !stored.Created.Equal(created.AsTime()) {
		return errkind.NotFound.Errorf("it has been removed already, and another has its name now")
	}
	return nil
}
