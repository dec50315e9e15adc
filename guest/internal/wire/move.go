package wire

// RoleMover is the role that serves one request about the paths that a session keeps when it moves to another image.
// The request's other fields are those paths.
const RoleMover = "waxvm-mover"

const (
	// RequestMeasure asks what a copy of the paths in StagedRoot would take. The reply has the bytes and the files.
	RequestMeasure = "measure"
	// RequestKeep asks for a copy of the paths from StagedRoot to StagedNewRoot.
	RequestKeep = "keep"
)

// StagedNewRoot is where the init mounts the root that the tenant will have after a move.
const StagedNewRoot = "/run/stage/new-root"

// StepPath marks the Failure of a mover that can't keep a path. The message says why, and what to do.
const StepPath = "path"
