//go:build linux

package engine

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/state"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Load reports how full the host is.
func (e *Engine) Load() *pb.GetLoadResponse {
	load := &pb.GetLoadResponse{FreeDisk: e.store.FreeSpace(), Draining: e.draining.Err() != nil, Warm: int32(e.warm.Len())}
	load.AwakeMemory, _ = e.memory.Load()
	for _, p := range e.Projects() {
		_, queued := p.env.MemoryBudget.Load()
		load.Awake += p.env.VMs.Load()
		load.Queued += int32(queued)
	}
	return load
}

// Load reports the project's part of the host's load. Its free disk is what is left of its quota, if it has one.
func (p *Project) Load() (*pb.GetLoadResponse, error) {
	memory, queued := p.env.MemoryBudget.Load()
	load := &pb.GetLoadResponse{Awake: p.env.VMs.Load(), AwakeMemory: memory, Queued: int32(queued), Draining: p.env.Draining.Err() != nil}
	limit := p.Limits().Disk
	if limit < 0 {
		load.FreeDisk = p.env.Store.FreeSpace()
		return load, nil
	}
	_, used, err := p.env.Quota.Used()
	load.FreeDisk = max(limit-used, 0)
	return load, err
}

// Describe reports on the project, and adds up its usage. Whatever can't be read is reported as the project's problem.
func (p *Project) Describe(ctx context.Context) *pb.Project {
	s := p.settings.Load()
	sessions, disk, quotaErr := p.env.Quota.Used()
	usage, memory, err := p.usage(ctx)
	if !p.env.Store.IsShared() { // the budget also has the VMs that are starting, but only this node's
		memory, _ = p.env.MemoryBudget.Load()
	}
	info := &pb.Project{
		Name: p.Name(), Revision: s.record.Revision, Sessions: int32(sessions), Memory: memory, Disk: disk, Usage: usage,
		Limits: limitsToProto(s.record.Limits),
	}
	if problem := cmp.Or(s.problem, quotaErr, err); problem != nil {
		info.Problem = strings.ToValidUTF8(problem.Error(), "\uFFFD")
	}
	return info
}

// DescribeLimits returns the project's limits, with their defaults filled in.
func (p *Project) DescribeLimits() *pb.Limits { return limitsToProto(p.Limits()) }

func limitsToProto(l state.Limits) *pb.Limits {
	var registries []*pb.Registry
	for _, r := range l.Registries {
		registries = append(registries, &pb.Registry{Host: r.Host, Credentials: r.Credentials})
	}
	return &pb.Limits{
		Sessions: int32(l.Sessions), Memory: l.Memory, Disk: l.Disk, Allow: l.Allow, Registries: registries,
		PublicPreviews: l.PublicPreviews, Streams: int32(l.Streams), Rate: int32(l.Rate),
	}
}

// usage adds up what the project has used, and the memory of its sessions that are awake.
func (p *Project) usage(ctx context.Context) (_ *pb.Usage, memory int64, _ error) {
	// A session's totals join these only once it is gone. Reading them first therefore counts no session twice.
	totals, err := p.env.Store.RemovedUsage()
	var disk int64
	for after := ""; err == nil; {
		var page []*pb.Session
		page, after, err = p.ListSessions(ctx, Filter{After: after})
		for _, s := range page {
			used := s.GetUsage()
			totals.Add(state.Usage{Awake: used.GetAwake().AsDuration(), CPU: used.GetCpu().AsDuration(), Sent: used.GetSentBytes(), Received: used.GetReceivedBytes()})
			disk += used.GetDiskBytes()
			if s.GetState() == pb.State_STATE_AWAKE {
				memory += s.GetSpec().GetMemory()
			}
		}
		if after == "" {
			break
		}
	}
	return &pb.Usage{
		Awake: durationpb.New(totals.Awake), Cpu: durationpb.New(totals.CPU), DiskBytes: disk, SentBytes: totals.Sent, ReceivedBytes: totals.Received,
	}, memory, err
}

// keepUsage adds a removed session's totals to the project's. A throwaway host keeps no totals on disk.
func (p *Project) keepUsage(totals state.Usage) error {
	if totals.Awake == 0 || p.env.Throwaway {
		return nil
	}
	defer p.addingUp.Lock()()
	return p.env.Store.AddRemovedUsage(totals)
}
