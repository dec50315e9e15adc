package wire

// A definition is a part of a shell's state that its environment doesn't hold. It is an entry NAME=code, whose code
// restores it. The NAME is ShellUmask, or one of these prefixes followed by a word. In a report, a bare NAME stands
// for a definition that is too long.
const (
	ShellVariable = "variable " // one that is not exported
	ShellFunction = "function "
	ShellAlias    = "alias "
	ShellUmask    = "umask"
)

// MaxShellEntry limits the bytes of a shell's variable or definition. It is Linux's limit on a variable.
const MaxShellEntry = 128<<10 - 1

// StepProfile is the step at which a launcher finds that an Exec's Profile is out of date. The Failure's Message is
// the current stamp.
const StepProfile = "profile"

// A Profile says which version of a user's login files a shell has read.
type Profile struct {
	Home  string // if empty, the user's home
	Stamp string // changes whenever the files do, and is empty if there are none
}
