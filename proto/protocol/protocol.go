// Package protocol has the names and limits that a guest, its host and the host's clients share.
// It does not import gRPC. The API itself is in package waxvmv1; to run sessions from Go, use package host.
//
// # Compatibility
//
// A VM keeps running when its host is upgraded, so either end may be the older one. Each end ignores
// a field or a oneof case that it doesn't know, and an unknown RPC fails as Unimplemented.
// A new field's zero value must therefore mean what the field's absence meant. A change that is not
// safe to ignore needs a new RPC, or a new field in the response that confirms it.
package protocol

import (
	"regexp"
	"sync"
	"time"

	"github.com/waxvm/waxvm/proto/errkind"
)

// VsockPort is the port on which a guest serves.
const VsockPort = 2024

// BypassPort is the port on which a guest takes the connections that bypass.proto describes.
const BypassPort = 2025

// BypassAfter is how many bytes of data a stream carries before it is worth a bypass.
const BypassAfter = 2 << 20

// The gRPC metadata keys that route an RPC through the host. SessionService, in session.proto, explains them.
const (
	KeyHeader          = "authorization" // its value starts with KeyScheme
	ProjectHeader      = "waxvm-project"
	ActAsHeader        = "waxvm-act-as"
	ClientHeader       = "waxvm-client"
	SessionHeader      = "waxvm-session"
	SessionIDHeader    = "waxvm-session-id"
	BootHeader         = "waxvm-boot"
	NoResumeHeader     = "waxvm-patient"
	ContinuationHeader = "waxvm-under-way"
)

// IfAwake may come before the boot in BootHeader. An older host takes it as part of the boot, and so refuses the RPC.
const IfAwake = "if-awake:"

// Sizes in bytes. Every release accepts this much, and sends no more.
const (
	MaxChunk = 256 << 10 // the data in one message of a stream
	MaxBulk  = 1 << 20   // the data in one message of a call's output, or of a write to a file
	Window   = 1 << 20   // a call's input that has been sent and that the process has not yet read
	MaxPath  = 4095      // a path or a link's target, as in Linux
)

// Limits on what describes a file, in bytes.
const (
	MaxUserName   = 256       // the name of a user or a group
	MaxXattrName  = 255       // the name of an extended attribute, as in Linux
	MaxXattrValue = 64 << 10  // the value of an extended attribute, as in Linux
	MaxXattrs     = 128 << 10 // the names and values that are reported for one file
)

// MaxBatchSteps is the greatest number of steps in a batch of file operations.
const MaxBatchSteps = 512

// MaxRequest is the greatest size of a message to a host, in bytes.
const MaxRequest = 4 << 20

// DefaultProject is the project that every host has, and that the operator acts in unless a request names another.
const DefaultProject = "default"

// FullName returns a name for a session that no other session of the host has, for logs and metrics.
func FullName(project, session string) string {
	if project == DefaultProject {
		return session
	}
	return project + "/" + session
}

// ThrowawayLifetime is how long a throwaway session stays after the last RPC that named it.
const ThrowawayLifetime = 10 * time.Minute

// MaxEgressDenied is the greatest number of rules in a Result's egress_denied.
const MaxEgressDenied = 8

// MaxCheckpoints is the greatest number of calls for which a session can keep checkpoints.
const MaxCheckpoints = 1000

// MaxDifferences is the greatest number of differences in one message of a diff.
const MaxDifferences = 512

// MaxFailures is the greatest number of failures that a guest reports.
const MaxFailures = 16

var namePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)
})

// CheckName returns an error unless name is valid for a session, snapshot, image, shell, service, project or key.
// The noun says which of those the name is for, and appears in the error.
func CheckName(noun, name string) error {
	if !namePattern().MatchString(name) {
		return errkind.Invalid.Errorf(
			"invalid %s name %.80q: use 1 to 63 of a-z, 0-9, '.', '_' and '-', starting with a letter or digit", noun, name)
	}
	return nil
}
