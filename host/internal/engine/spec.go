//go:build linux

package engine

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// The limits of a spec.
const (
	maxCPUs              = 32
	minMemory, maxMemory = 128 << 20, 1 << 40
	minDisk, maxDisk     = 256 << 20, 4 << 40
	maxLabels, maxLabel  = 64, 1024
)

// applySpec checks a spec, fills in its defaults, and puts it in the stored form of a session.
// It leaves to takeImageDefaults those that the image has a say in.
func (e *Engine) applySpec(stored *state.Session, spec *pb.Spec) error {
	var (
		image  = cmp.Or(spec.GetImage(), stored.Image, baseImage)
		disk   = cmp.Or(spec.GetDisk(), stored.Disk, 10<<30)
		onIdle = cmp.Or(spec.GetOnIdle(), pb.State_STATE_ASLEEP)
	)
	switch {
	case stored.Image != "" && image != stored.Image:
		return errkind.Invalid.Errorf("a session keeps its image for life; create another session for %q", image)
	case spec.GetFrom() != "" && spec.GetFrom() != stored.From:
		return errkind.Invalid.Errorf("only a new session can start from a snapshot; create one from %q", spec.GetFrom())
	case onIdle != pb.State_STATE_ASLEEP && onIdle != pb.State_STATE_PAUSED:
		return errkind.Invalid.Errorf("an idle session can only be asleep or paused")
	case disk < minDisk || disk > maxDisk:
		return errkind.Invalid.Errorf("a disk of %s is outside the limits: ask for 256M to 4T", sizeText(disk))
	case roundUp(disk, state.DiskUnit) < stored.Disk:
		return errkind.Invalid.Errorf("a disk can't shrink: ask for at least its %s", sizeText(stored.Disk))
	case len(spec.GetLabels()) > maxLabels:
		return errkind.Invalid.Errorf("%d labels is over the limit of %d", len(spec.GetLabels()), maxLabels)
	}
	for key, value := range spec.GetLabels() {
		if key == "" || strings.Contains(key, "=") || len(key)+len(value) > maxLabel {
			return errkind.Invalid.Errorf("label %.40q needs a key without '=', and at most %d bytes in all", key, maxLabel)
		}
	}
	if err := protocol.CheckName("image", image); err != nil {
		return err
	}
	if stored.ImageDigest != "" && spec.GetImage() != "" && spec.ImageDigest != nil && spec.GetImageDigest() != stored.ImageDigest {
		if err := e.checkSameImage(image, stored.ImageDigest); err != nil {
			return err
		}
	}
	tools, err := checkTools(spec.GetTools(), stored.Tools)
	if err != nil {
		return err
	}
	stored.Tools = tools
	if stored.Egress, err = checkEgress(spec); err != nil {
		return err
	}
	if err := e.checkGateway(stored.Egress); err != nil {
		return err
	}
	if stored.Harness = spec.GetHarness(); len(stored.Harness) > 0 {
		if err := rpc.CheckStart(&pb.Start{Token: make([]byte, 16), Command: &pb.Command{Args: harnessArgs(*stored)}}); err != nil {
			return fmt.Errorf("the harness: %w", err)
		}
	}
	stored.Image, stored.Init, stored.Labels = image, spec.GetInit(), spec.GetLabels()
	stored.CPUs, stored.Memory, stored.Disk = int(spec.GetCpus()), spec.GetMemory(), roundUp(disk, state.DiskUnit)
	stored.IdleTimeout = cmp.Or(spec.GetIdleTimeout().AsDuration(), 5*time.Minute)
	stored.PauseWhenIdle = onIdle == pb.State_STATE_PAUSED
	stored.CallTimeout, stored.MaxAwake = max(spec.GetCallTimeout().AsDuration(), 0), max(spec.GetMaxAwake().AsDuration(), 0)
	stored.Revision++
	return nil
}

// takeImageDefaults completes applySpec, once the session's image is pinned.
func (e *Engine) takeImageDefaults(stored *state.Session) error {
	image, err := e.store.Images.Check(stored.ImageDigest)
	if state.IsTransient(err) { // a boot tells of any damage
		return err
	}
	var (
		cpus   = cmp.Or(stored.CPUs, image.CPUs, 1)
		memory = cmp.Or(stored.Memory, image.Memory, 512<<20)
	)
	switch {
	case cpus < 1 || cpus > maxCPUs:
		return errkind.Invalid.Errorf("%d CPUs is outside the limits: ask for 1 to %d", cpus, maxCPUs)
	case memory < minMemory:
		return errkind.Invalid.Errorf("%s is too little memory to boot: ask for at least 128M", sizeText(memory))
	case memory > maxMemory:
		return errkind.Invalid.Errorf("%s of memory is over the limit of 1T", sizeText(memory))
	}
	stored.CPUs, stored.Memory, stored.Init = cpus, roundUp(memory, 1<<20), cmp.Or(stored.Init, image.Init)
	return checkInit(stored.Init)
}

func harnessArgs(stored state.Session) (args [][]byte) {
	for _, arg := range stored.Harness {
		args = append(args, []byte(arg))
	}
	return args
}

// sizeText words a size in the largest unit that divides it.
func sizeText(size int64) string {
	for i, unit := range "TGM" {
		if scale := int64(1) << (40 - 10*i); size > 0 && size%scale == 0 {
			return fmt.Sprintf("%d%c", size/scale, unit)
		}
	}
	return fmt.Sprintf("%d bytes", size)
}

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }

func specOf(stored state.Session) *pb.Spec {
	onIdle := pb.State_STATE_ASLEEP
	if stored.PauseWhenIdle {
		onIdle = pb.State_STATE_PAUSED
	}
	return &pb.Spec{
		From:        stored.From,
		OnIdle:      onIdle,
		Image:       stored.Image,
		ImageDigest: &stored.ImageDigest,
		Tools:       toolsOf(stored),
		Init:        stored.Init,
		Cpus:        int32(stored.CPUs),
		Memory:      stored.Memory,
		Disk:        stored.Disk,
		IdleTimeout: durationpb.New(stored.IdleTimeout),
		CallTimeout: durationpb.New(stored.CallTimeout),
		MaxAwake:    durationpb.New(stored.MaxAwake),
		Allow:       stored.Allow,
		Secrets:     secretsOf(stored.Egress),
		ConnectTo:   stored.ConnectTo,
		UpstreamCa:  stored.UpstreamCA,
		EgressNote:  stored.EgressNote,
		Harness:     stored.Harness,
		Labels:      stored.Labels,
	}
}
