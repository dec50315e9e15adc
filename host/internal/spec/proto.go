//go:build linux

package spec

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/state"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// ToProto returns the spec that a record holds. Applying that spec to the record changes only its revision.
func ToProto(record state.Session) *pb.Spec {
	spec := &pb.Spec{
		From:        record.From,
		OnIdle:      pb.State_STATE_ASLEEP,
		Image:       record.Image,
		ImageDigest: &record.ImageDigest,
		Init:        record.Init,
		Containers:  record.Containers,
		NoServices:  record.NoServices,
		Checkpoints: int32(record.Checkpoints),
		Cpus:        int32(record.CPUs),
		Memory:      record.Memory,
		Disk:        record.Disk,
		IdleTimeout: durationpb.New(record.IdleTimeout),
		CallTimeout: durationpb.New(record.CallTimeout),
		MaxAwake:    durationpb.New(record.MaxAwake),
		Allow:       record.Allow,
		ConnectTo:   record.ConnectTo,
		UpstreamCa:  record.UpstreamCA,
		EgressNote:  record.EgressNote,
		Env:         record.Defaults.Env,
		User:        record.Defaults.User,
		Dir:         record.Defaults.Dir,
		Harness:     record.Harness,
		HarnessEnv:  record.HarnessDefaults.Env,
		HarnessUser: record.HarnessDefaults.User,
		HarnessDir:  record.HarnessDefaults.Dir,
		Labels:      record.Labels,

		Deadline:         rpc.Timestamp(record.Deadline.Time),
		RemoveAtDeadline: record.Deadline.Remove,
	}
	if record.PauseWhenIdle {
		spec.OnIdle = pb.State_STATE_PAUSED
	}
	for _, tool := range record.Tools {
		spec.Tools = append(spec.Tools, &pb.ToolDisk{Image: tool.Image, Path: tool.Path, Digest: tool.Digest})
	}
	for _, secret := range record.Secrets {
		spec.Secrets = append(spec.Secrets, &pb.Secret{
			Name: secret.Name, Hosts: secret.Hosts, NoEnv: secret.NoEnv, Headers: secret.Headers, Prefix: secret.Prefix, Stable: secret.Stable,
		})
	}
	return spec
}

// Inherit returns a copy of a requested spec in which each zero field has the snapshot's value.
// The fields that keepEmpty names stay as they are.
func Inherit(requested *pb.Spec, snapshot state.Session, keepEmpty []string) *pb.Spec {
	defaults := ToProto(snapshot)
	defaults.Image, defaults.ImageDigest = "", nil // Apply keeps the snapshot's very image, unless the request names one
	merged := proto.CloneOf(requested)
	fields := merged.ProtoReflect()
	defaults.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if isZero(fields, field) && !slices.Contains(keepEmpty, string(field.Name())) {
			fields.Set(field, value)
		}
		return true
	})
	return merged
}

// isZero reports whether a field is unset, or is a message whose own fields are all unset, such as a zero duration.
func isZero(message protoreflect.Message, field protoreflect.FieldDescriptor) bool {
	if !message.Has(field) {
		return true
	}
	inner, isMessage := message.Get(field).Interface().(protoreflect.Message)
	return isMessage && proto.Size(inner.Interface()) == 0
}
