package protocol

// SSHProgram is the tenant's path for waxvm-ssh, which every call of an SSH client runs. Its first argument is
// one of the modes below. A guest that an older release booted has no such program.
const SSHProgram = "/run/waxvm/ssh"

// The modes of SSHProgram, with their further arguments. TERMINAL is the terminal modes of the client's
// pty-req (RFC 4254, section 8) in hexadecimal, and may be empty.
const (
	SSHShell = "shell" // TERMINAL: become the user's shell, as a login shell
	SSHExec  = "exec"  // TERMINAL COMMAND: become the user's shell, and have it run the command
	SSHSFTP  = "sftp"  // serve SFTP on stdin and stdout
)
