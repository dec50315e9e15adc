//go:build linux

// Package spec has the defaults and the rules of a session's spec. They run only on the server:
// clients send what the user asked for, and never fill in or validate a field themselves.
package spec

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/assets"
	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The defaults of a spec. An image can record its own number of CPUs, memory, init and need for containers.
const (
	defaultImage       = "base"
	DefaultCPUs        = 1
	DefaultMemory      = 512 << 20
	defaultDisk        = 10 << 30
	defaultIdleTimeout = 5 * time.Minute
)

// The limits of a spec.
const (
	maxCPUs              = 32
	minMemory, maxMemory = 128 << 20, 1 << 40
	minDisk, maxDisk     = 256 << 20, 4 << 40
	minCheckpointDisk    = 512 << 20
	maxLabels            = 64
	maxLabelSize         = 1024
	maxInitPath          = 255
)

// NoInit is the value of Init that runs no init, even if the image records one.
const NoInit = "none"

// A Resolver turns requested specs into stored records, for one project.
type Resolver struct {
	Store      *state.Store
	Assets     assets.Dir
	HasGateway bool
	Ceiling    func() outbound.Rules // the project's, as it is now
}

// Apply validates a requested spec, fills in its defaults, and writes the result into record. The record is
// zero for a new session, and otherwise has what the session or its snapshot had before.
//
// Apply then calls save, which must store the record. Until save returns, none of the record's images can be deleted.
func (r Resolver) Apply(ctx context.Context, by Author, record *state.Session, requested *pb.Spec, save func() error) error {
	pins := r.Store.Images.NewPins()
	defer r.Store.SweepImages()
	defer pins.Release()
	if err := r.applyFields(by, record, requested); err != nil {
		return err
	}
	if err := r.pinImages(ctx, pins, record, requested); err != nil {
		return err
	}
	if err := r.ApplyImageDefaults(record); err != nil {
		return err
	}
	return save()
}

// ForImport returns a new record with an exported record's spec and images, held to the same rules as any other.
// Once this host has the images, the caller must call ApplyImageDefaults.
func (r Resolver) ForImport(by Author, exported state.Session) (state.Session, error) {
	invalidFrom := exported.From != "" && protocol.CheckName("snapshot", exported.From) != nil
	if len(exported.Secrets) > maxSecrets || len(exported.Tools) > maxTools || invalidFrom {
		return state.Session{}, errkind.Damaged.Errorf("the export's spec is not one that waxvm writes; export the session again")
	}
	record := state.Session{From: exported.From, ImageDigest: exported.ImageDigest, Tools: exported.Tools, Move: exported.Move, Volume: exported.Volume}
	exported.Deadline = state.Deadline{}
	err := r.applyFields(by, &record, ToProto(exported))
	return record, err
}

// applyFields is the part of Apply that needs no image.
func (r Resolver) applyFields(by Author, record *state.Session, requested *pb.Spec) error {
	requested = cmp.Or(requested, new(pb.Spec))
	image := cmp.Or(requested.GetImage(), record.Image, defaultImage)
	disk := cmp.Or(requested.GetDisk(), record.Disk, defaultDisk)
	onIdle := cmp.Or(requested.GetOnIdle(), pb.State_STATE_ASLEEP)
	switch {
	case record.Image != "" && image != record.Image:
		return errkind.Invalid.Errorf("the disk was made for the image %q, and not for %q; leave the image out to keep it; %s", record.Image, image, moveCure)
	case requested.GetFrom() != "" && requested.GetFrom() != record.From:
		return errkind.Invalid.Errorf("only a new session can start from a snapshot; create one from %q", requested.GetFrom())
	case onIdle != pb.State_STATE_ASLEEP && onIdle != pb.State_STATE_PAUSED:
		return errkind.Invalid.Errorf("an idle session can only be asleep or paused")
	case requested.GetDeadline() != nil && !requested.GetDeadline().IsValid():
		return errkind.Invalid.Errorf("a deadline must be in the years 1 to 9999")
	case requested.GetCheckpoints() < 0 || requested.GetCheckpoints() > protocol.MaxCheckpoints:
		return errkind.Invalid.Errorf("%d checkpoints is outside the limits: ask for 0 to %d", requested.GetCheckpoints(), protocol.MaxCheckpoints)
	case disk < minDisk || disk > maxDisk:
		return errkind.Invalid.Errorf("a disk of %s is outside the limits: ask for 256M to 4T", printable.Size(disk))
	case requested.GetCheckpoints() > 0 && roundUp(disk, state.DiskUnit) < minCheckpointDisk:
		return errkind.Invalid.Errorf("a disk of %s is too small for checkpoints: ask for at least 512M", printable.Size(disk))
	case roundUp(disk, state.DiskUnit) < record.Disk:
		return errkind.Invalid.Errorf("a disk can't shrink: ask for at least its %s", printable.Size(record.Disk))
	}
	if err := checkMemory(cmp.Or(requested.GetMemory(), DefaultMemory)); err != nil { // an import claims room before it has its image
		return err
	}
	if err := cmp.Or(checkLabels(requested.GetLabels()), protocol.CheckName("image", image), checkHarness(requested.GetHarness())); err != nil {
		return err
	}
	tools, err := checkTools(requested.GetTools(), record.Tools)
	if err != nil {
		return err
	}
	egress, err := checkEgress(requested)
	if err = cmp.Or(err, r.CheckGateway(egress)); err != nil {
		return err
	}
	if egress, err = r.authorize(by, record.Egress, egress); err != nil {
		return err
	}
	defaults, harnessDefaults, err := checkDefaults(requested)
	if err != nil {
		return err
	}

	record.Revision++
	record.Image = image
	record.Tools = tools
	record.Init = requested.GetInit()
	record.Containers = requested.Containers
	record.NoServices = requested.GetNoServices()
	record.Checkpoints = int(requested.GetCheckpoints())
	record.Volume = record.Volume || record.Checkpoints > 0
	record.CPUs = int(requested.GetCpus())
	record.Memory = requested.GetMemory()
	record.Disk = roundUp(disk, state.DiskUnit)
	record.IdleTimeout = cmp.Or(requested.GetIdleTimeout().AsDuration(), defaultIdleTimeout)
	record.PauseWhenIdle = onIdle == pb.State_STATE_PAUSED
	record.CallTimeout = max(requested.GetCallTimeout().AsDuration(), 0)
	record.MaxAwake = max(requested.GetMaxAwake().AsDuration(), 0)
	record.Deadline = state.Deadline{Time: rpc.Time(requested.GetDeadline()), Remove: requested.GetRemoveAtDeadline()}
	record.Egress = egress
	record.Defaults = defaults
	record.Harness = requested.GetHarness()
	record.HarnessDefaults = harnessDefaults
	record.Labels = requested.GetLabels()
	return nil
}

// ApplyImageDefaults fills in and validates the fields whose defaults the record's image can set.
func (r Resolver) ApplyImageDefaults(record *state.Session) error {
	image, err := r.Store.Images.Check(record.ImageDigest)
	if state.IsTransient(err) { // a damaged image is reported when it boots
		return err
	}
	cpus := cmp.Or(record.CPUs, image.CPUs, DefaultCPUs)
	memory := cmp.Or(record.Memory, image.Memory, DefaultMemory)
	if cpus < 1 || cpus > maxCPUs {
		return errkind.Invalid.Errorf("%d CPUs is outside the limits: ask for 1 to %d", cpus, maxCPUs)
	}
	if err := checkMemory(memory); err != nil {
		return err
	}
	record.CPUs = cpus
	record.Memory = roundUp(memory, 1<<20)
	if record.Containers == nil && image.Containers {
		record.Containers = new(true)
	}
	record.Init = cmp.Or(record.Init, image.Init)
	return checkInit(record.Init)
}

// NeedsColdBoot reports whether two records differ in a field that only a cold boot can change.
func NeedsColdBoot(a, b state.Session) bool {
	return a.CPUs != b.CPUs || a.Memory != b.Memory || a.Disk != b.Disk || a.Init != b.Init || a.HasContainers() != b.HasContainers() ||
		a.Checkpoints != b.Checkpoints || !slices.Equal(a.Tools, b.Tools) || !slices.Equal(a.Harness, b.Harness) ||
		// A harness that is running has its settings already, including those that it took from the session.
		len(a.Harness) > 0 && (!a.HarnessDefaults.Equal(b.HarnessDefaults) || !a.Defaults.Equal(b.Defaults))
}

func checkMemory(memory int64) error {
	switch {
	case memory < minMemory:
		return errkind.Invalid.Errorf("%s is too little memory to boot: ask for at least 128M", printable.Size(memory))
	case memory > maxMemory:
		return errkind.Invalid.Errorf("%s of memory is over the limit of 1T", printable.Size(memory))
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return errkind.Invalid.Errorf("%d labels is over the limit of %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") || len(key)+len(value) > maxLabelSize {
			return errkind.Invalid.Errorf("label %.40q needs a key without '=', and at most %d bytes in all", key, maxLabelSize)
		}
	}
	return nil
}

func checkInit(program string) error {
	isPath := path.IsAbs(program) && len(program) <= maxInitPath && !strings.Contains(program, "\x00")
	if program == "" || program == NoInit || isPath {
		return nil
	}
	return errkind.Invalid.Errorf("%.80q can't be an init: give a path in the image such as /sbin/init, in at most %d bytes, or %s",
		program, maxInitPath, NoInit)
}

// checkHarness holds the harness's command to the limits of any other command.
func checkHarness(args []string) error {
	if len(args) == 0 {
		return nil
	}
	command := new(pb.Command)
	for _, arg := range args {
		command.Args = append(command.Args, []byte(arg))
	}
	if err := rpc.CheckStart(&pb.Start{Token: make([]byte, 16), Command: command}); err != nil {
		return fmt.Errorf("the harness: %w", err)
	}
	return nil
}

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }
