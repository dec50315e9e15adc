//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Update replaces the session's spec. An awake VM takes the new limits, defaults and egress policy at once.
//
// If revision is not zero and the session has another, Update changes nothing and reports that the request is stale.
func (s *Session) Update(ctx context.Context, by spec.Author, requested *pb.Spec, revision uint64, requestID string) (stale bool, _ error) {
	if err := state.CheckRequestID(requestID); err != nil {
		return false, err
	}
	if requested.GetWithSecrets() {
		return false, errkind.Invalid.Errorf("only a new session can take a snapshot's secrets")
	}
	err := s.withLock(ctx, func() error {
		record, err := s.load()
		if err != nil {
			return err
		}
		// An earlier attempt of this request may have stored the spec, and yet not have reached the guest.
		if !record.UpdatedBy(requestID) {
			stale = revision != 0 && revision != record.Revision
			if stale {
				return nil
			}
			record.NoteUpdate(requestID)
			if err := s.storeSpec(ctx, by, &record, requested); err != nil {
				return err
			}
		}
		return errors.Join(s.applyToVM(ctx, record), s.dir.PruneSecrets(record.Egress))
	})
	return stale, err
}

func (s *Session) storeSpec(ctx context.Context, by spec.Author, record *state.Session, requested *pb.Spec) error {
	return s.env.Specs.Apply(ctx, by, record, requested, func() error {
		claim, err := s.env.Quota.ClaimSessions(*record, s.name)
		if err != nil {
			return err
		}
		defer claim.Release()
		if err := spec.StoreSecrets(s.dir, *record, requested); err != nil {
			return err
		}
		if record.Deadline.Remove { // a save that fails may or may not have stored the record, so RemoveIfDue is to read it
			defer s.env.ScheduleRemoval(s.name, time.Now())
		}
		return s.dir.Save(*record)
	})
}

// ApplyCeiling makes an awake VM follow a change of its project's ceiling for egress.
func (s *Session) ApplyCeiling(ctx context.Context) error {
	return s.withLock(ctx, func() error {
		if record := s.currentRecord(); len(record.KeyRules) > 0 {
			return s.applyToVM(ctx, record)
		}
		return nil
	})
}

// applyToVM makes an awake VM follow a new record. The relay enforces the egress policy even if the guest doesn't take it.
func (s *Session) applyToVM(ctx context.Context, record state.Session) error {
	s.mu.Lock()
	s.record = record
	vm, isAwake := s.vm, s.phase == awake
	if isAwake {
		s.scheduleLimits()
	}
	s.mu.Unlock()
	if !isAwake {
		return nil
	}

	egress, err := s.enforceEgress(vm, record)
	if err != nil {
		return err
	}
	if record.CallTimeout == vm.callTimeout && record.Defaults.Equal(vm.defaults) {
		err = vm.ConfigureEgress(ctx, egress)
	} else {
		_, err = s.handshake(ctx, vm) // the only RPC that carries those two; it carries the policy too
	}
	if err != nil && !errors.Is(err, instance.ErrExited) {
		return fmt.Errorf("the policy is stored and enforced, but the guest has not taken it: %w", err)
	}
	return nil
}

// SetSecret stores the value of a secret that the session's spec has.
func (s *Session) SetSecret(ctx context.Context, name string, value []byte) error {
	return s.withLock(ctx, func() error {
		record, err := s.load()
		if err != nil {
			return err
		}
		return spec.StoreSecret(s.dir, record, name, value)
	})
}
