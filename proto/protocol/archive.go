package protocol

// ArchiveMode is the mode of [SSHProgram] that writes a tar of the session's files to stdout, without what waxvm has
// written among them. It takes no further argument, and must run as root. Each line on stderr is a warning.
//
// It stops all of the tenant's other processes for good, so it is only for a copy of a session.
const ArchiveMode = "archive"
