package wire

// StepProfile is the step at which a launcher finds that an Exec's Profile is out of date. The Failure's Message is
// the current stamp.
const StepProfile = "profile"

// A Profile says which version of a user's login files a shell has read.
type Profile struct {
	Home  string // if empty, the user's home
	Stamp string // changes whenever the files do, and is empty if there are none
}
