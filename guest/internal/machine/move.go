//go:build linux

package machine

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/disks"
	"github.com/waxvm/waxvm/guest/internal/keep"
	"github.com/waxvm/waxvm/guest/internal/wire"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// This file has the guest's part in moving a session to another image. MachineService describes the steps.

// moveMethods are the RPCs that a guest accepts once it has booted for a move.
var moveMethods = []string{
	pb.MachineService_MeasureMove_FullMethodName, pb.MachineService_StageMove_FullMethodName, pb.MachineService_SettleMove_FullMethodName,
}

var (
	errOnlyMoving = errkind.Invalid.Errorf("this guest has booted only to move its session to another image")
	errNotMoving  = errkind.Invalid.Errorf("this guest has not booted for a move")
)

// bootForMove mounts the tenant's root, and runs none of the tenant's code. It can be repeated.
func (m *machine) bootForMove(request *pb.BootRequest) error {
	m.bootOnce.Do(func() {
		if m.bootErr = m.prepareErr; m.bootErr == nil {
			m.bootErr = runSteps([]step{
				{"reseed its random numbers", func() error { return reseed(request.GetEntropy()) }},
				{"mount the session's disk", func() error { return m.mountSession(request) }},
				{"mount the image", func() error {
					return m.namespaces.WithUserNS(func(userNS int) error { return disks.Stage(nil, userNS) })
				}},
			})
		}
		if m.bootErr == nil {
			m.bootErr = errOnlyMoving // for any other Boot
			m.moving.Store(true)
		}
	})
	if m.moving.Load() {
		return nil
	}
	return m.bootErr
}

// MeasureMove implements MachineService.
func (m *machine) MeasureMove(ctx context.Context, request *pb.MeasureMoveRequest) (_ *pb.MeasureMoveResponse, err error) {
	paths := rpc.Strings(request.GetKeep())
	for _, dir := range wire.ContainerDirs {
		isInside := func(path string) bool { return strings.HasPrefix(path, dir+"/") }
		if i := slices.IndexFunc(paths, isInside); i >= 0 && disks.HasContainerDir(dir) {
			return nil, errkind.Invalid.Errorf("%q is part of a container engine's store, which can only be kept whole; keep %s instead", paths[i], dir)
		}
	}
	results, err := m.namespaces.RunMover(ctx, wire.RequestMeasure, paths)
	if err != nil {
		return nil, moveError(err)
	}
	response := new(pb.MeasureMoveResponse)
	response.Bytes, _ = strconv.ParseInt(results[0], 10, 64)
	response.Files, _ = strconv.ParseInt(results[1], 10, 64)
	response.FreeBytes, response.FreeFiles, err = disks.Free()
	return response, moveError(err)
}

// StageMove implements MachineService.
func (m *machine) StageMove(ctx context.Context, request *pb.StageMoveRequest) (*pb.StageMoveResponse, error) {
	if !m.moving.Load() {
		return nil, errNotMoving
	}
	m.moveStep.Lock()
	defer m.moveStep.Unlock()
	if err := m.namespaces.WithUserNS(disks.StageNewImage); err != nil {
		return nil, moveError(err)
	}
	paths := rpc.Strings(request.GetKeep())
	emptied := slices.DeleteFunc(slices.Clone(wire.ContainerDirs), func(dir string) bool { return keep.Covers(paths, dir) })
	err := disks.StageMove(request.GetId(), emptied, func() error {
		if _, err := m.namespaces.RunMover(ctx, wire.RequestKeep, paths); err != nil {
			return err
		}
		if init := request.GetInit(); init != "" && !disks.NewRootHasProgram(init) {
			return errkind.Invalid.Errorf("the new image lacks the session's init, %q; use an image that has it, or first set the init to none", init)
		}
		return nil
	})
	return &pb.StageMoveResponse{}, moveError(err)
}

// SettleMove implements MachineService.
func (m *machine) SettleMove(ctx context.Context, request *pb.SettleMoveRequest) (*pb.SettleMoveResponse, error) {
	if !m.moving.Load() {
		return nil, errNotMoving
	}
	m.moveStep.Lock()
	defer m.moveStep.Unlock()
	return &pb.SettleMoveResponse{}, moveError(disks.SettleMove(ctx, request.GetId()))
}

// moveError gives an error of a move its kind.
func moveError(err error) error {
	failure, isFailure := errors.AsType[*wire.Failure](err)
	_, hasKind := errkind.Of(err)
	switch {
	case err == nil || hasKind:
		return err
	case isFailure && failure.Step == wire.StepPath:
		return errkind.Invalid.Errorf("%v", err)
	case errors.Is(err, unix.ENOSPC), isFailure && failure.Errno == int(unix.ENOSPC):
		return errkind.Exhausted.Errorf("the session's disk has no room for a second copy of what it keeps; grow it with `waxvm update --disk`, or keep less")
	}
	return withKind("move the session's files", err)
}
