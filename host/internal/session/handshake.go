//go:build linux

package session

import (
	"context"
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/instance"
	"github.com/waxvm/waxvm/host/internal/spec"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// handshake sends the guest the session's settings, and lets the guest run. It also makes the relay enforce
// the session's egress policy. The caller holds the lifecycle lock.
//
// The RPC is named Boot, but it is repeatable and restarts nothing: it boots a new guest, resumes a saved one,
// and only reconfigures a running one.
func (s *Session) handshake(ctx context.Context, vm *activeVM) ([]*pb.Timing, error) {
	record := s.currentRecord()
	egress, err := s.enforceEgress(vm, record)
	if err != nil {
		return nil, err
	}
	request := &pb.BootRequest{
		Hostname:        s.name,
		MachineId:       machineID(s.name, record),
		Defaults:        defaultsOf(state.Defaults{Env: vm.image.Env, User: vm.image.User, Dir: vm.image.WorkingDir}),
		SessionDefaults: defaultsOf(record.Defaults),
		HarnessDefaults: defaultsOf(record.HarnessDefaults),
		Egress:          egress,
		Harness:         rpc.Bytes(record.Harness),
		Init:            initOf(record),
		NoServices:      record.NoServices,
		Containers:      record.HasContainers(),
		Checkpoints:     int32(record.Checkpoints),
		Move:            record.Move,
		DiskSize:        s.dir.DiskSize(),
		CallTimeout:     durationpb.New(record.CallTimeout),
	}
	for _, tool := range record.Tools {
		request.ToolPaths = append(request.ToolPaths, tool.Path)
	}
	if s.env.OrphanTimeout > 0 {
		request.OrphanTimeout = durationpb.New(s.env.OrphanTimeout)
	}
	// A guest that has booted already keeps the checkpoints that it booted with, or none.
	isNew := s.isIn(booting)
	var toConvert int64
	if isNew && record.Checkpoints > 0 && !record.Converted {
		toConvert = s.DiskUsed()
	}
	steps, err := vm.Handshake(ctx, request, toConvert)
	if err != nil {
		return nil, err
	}
	if isNew && record.Volume && !vm.TakesCheckpoints() {
		return nil, instance.ErrOldAssets
	}
	if isNew && record.Volume && !record.Converted && vm.Converted() {
		record.Converted = true
		s.warn(s.dir.Save(record))
	}
	vm.callTimeout, vm.defaults = record.CallTimeout, record.Defaults
	return steps, nil
}

// enforceEgress gives the VM's relay the record's policy, and returns the part of it that the guest needs.
// A host without a gateway can have adopted a guest that is allowed egress. That guest runs on, with none.
func (s *Session) enforceEgress(vm *activeVM, record state.Session) (*pb.Egress, error) {
	if s.env.Specs.CheckGateway(record.Egress) != nil {
		return vm.relay.SetPolicy(state.Egress{})
	}
	return vm.relay.SetPolicy(s.env.Specs.WithinCeiling(record.Egress))
}

func (s *Session) currentRecord() state.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// machineID returns an ID that is the same at each boot of a session, and differs in a copy of the session.
func machineID(name string, record state.Session) string {
	id := sha256.Sum256(fmt.Append(nil, name, " ", record.Created.UnixNano()))
	return fmt.Sprintf("%x", id[:16])
}

// initOf returns the image's init that the session runs, or nil.
func initOf(record state.Session) *pb.Init {
	if record.Init == "" || record.Init == spec.NoInit {
		return nil
	}
	return &pb.Init{Path: record.Init, Grace: durationpb.New(instance.InitGrace)}
}

func defaultsOf(d state.Defaults) *pb.Defaults {
	return &pb.Defaults{Env: rpc.Bytes(d.Env), User: []byte(d.User), Dir: []byte(d.Dir)}
}
