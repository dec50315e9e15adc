// Package waxvmv1 is the gRPC API between a waxvm guest, its host and the daemon's clients.
// Its .proto files are the contract, and the rest is what both ends need in order to keep it.
// To run sessions from Go, use package host.
//
// # Compatibility
//
// A VM outlasts an upgrade of its host, so either end may be the older. Both ignore a field or a case
// of a oneof that they don't know, and an RPC that they don't know fails as Unimplemented. So a new
// field's zero value must mean what its absence did, and whatever is not safe to ignore needs a new RPC,
// or a new field in the response that confirms it.
package waxvmv1

// VsockPort is where a guest serves.
const VsockPort = 2024

// The gRPC metadata that routes an RPC through the host to a guest. See SessionService.
const (
	SessionHeader = "waxvm-session"
	BootHeader    = "waxvm-boot"
	PatientHeader = "waxvm-patient"
	// UnderWayHeader is "1" on the later RPCs of work that takes many, such as a tree's copy. A host that drains lets them through.
	UnderWayHeader = "waxvm-under-way"
)

// Sizes in bytes that every release keeps within, and takes.
const (
	MaxChunk = 256 << 10 // the data in one message of a stream
	MaxBulk  = 1 << 20   // the same, if it is a call's output or is written to a file
	Window   = 1 << 20   // a call's input that is sent and not yet taken
	MaxPath  = 4095      // a path or a link's target, as in Linux
)

// MaxEgressDenied is how many rules a Result's egress_denied can have.
const MaxEgressDenied = 8
