// Package steps turns the steps of one of E2B's templates into a Dockerfile.
//
// A step's text reaches the Dockerfile only as a JSON string, as a quoted word, or after a check of its syntax.
// So no step can add an instruction, or a flag to one.
package steps

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A Step is one instruction of a template, as the SDKs send it.
type Step struct {
	Type      string // COPY, ENV, RUN, USER or WORKDIR
	Args      []string
	Force     bool   // it runs even if the cache has it, and so do all later steps
	FilesHash string // for COPY, the name of a tar of its files in the build's context

	ForceUpload, ResolveSymlinks, Gzip bool // these say how the client has made that tar
}

// String describes the step in one line.
func (s Step) String() string {
	return fmt.Sprintf("%.16s %.200s", s.Type, strings.Join(strings.Fields(strings.Join(s.Args, " ")), " "))
}

// A Base is the image that the steps start from.
type Base struct {
	// User runs the steps until one names another. If it is empty, the user "user" is set up as in E2B, and runs them.
	User string
	// Dir is where the steps run until one names another. If it is empty, each runs in its user's home.
	Dir string
}

// BaseName is the name that a Dockerfile's FROM gives its base.
const BaseName = "template-base"

// A Dockerfile is a template's steps, as instructions of one line each.
type Dockerfile struct {
	Lines []Line
	// Args are the values of its ARG instructions.
	Args map[string]string
	// RerunFrom is the number of the first line that must not come from the cache, or 0.
	RerunFrom int
	// HasDir says whether the base or a step has named a working directory.
	HasDir bool

	step     int    // the number of the step that is being added
	user     string // as the steps have set it
	lineUser string // as the lines have set it
	hasUser  map[string]bool
}

// A Line is an instruction.
type Line struct {
	Text string
	Step int // the step that it comes from, counted from 1; or 0 for the base
}

func (d *Dockerfile) String() string {
	var text strings.Builder
	for _, line := range d.Lines {
		text.WriteString(line.Text + "\n")
	}
	return text.String()
}

// The limits of a template.
const (
	maxSteps = 200
	maxLine  = 60 << 10 // builders read lines of up to 64 KiB
)

//go:embed steps.sh
var script string

// Translate returns the Dockerfile of some steps. Its error says which step is invalid, and why.
func Translate(base Base, steps []Step) (*Dockerfile, error) {
	if len(steps) > maxSteps {
		return nil, fmt.Errorf("a template can have %d steps; join some commands with &&", maxSteps)
	}
	d := &Dockerfile{Args: map[string]string{}, HasDir: base.Dir != "", user: base.User, hasUser: map[string]bool{"root": true, base.User: true}}
	d.add("FROM " + BaseName)
	if base.User == "" {
		d.user, d.hasUser["user"] = "user", true
		d.runAsRoot("", "set_up_user user")
	}
	if d.HasDir {
		d.add("WORKDIR " + d.quote(base.Dir))
	}
	if err := checkUser(d.user); err != nil {
		return nil, fmt.Errorf("the base: %w", err)
	}
	for i, step := range steps {
		d.step = i + 1
		first := len(d.Lines)
		if step.Force && d.RerunFrom == 0 {
			d.RerunFrom = first + 1
		}
		err := d.translate(step)
		if slices.ContainsFunc(d.Lines[first:], func(line Line) bool { return len(line.Text) > maxLine }) {
			err = fmt.Errorf("it is longer than %d KiB; copy a script into the template, and run that", maxLine>>10)
		}
		if err != nil {
			return nil, fmt.Errorf("step %d (%q): %w", d.step, step.String(), err)
		}
	}
	d.become(d.user)
	return d, nil
}

func (d *Dockerfile) translate(step Step) error {
	args, count := slices.Concat(step.Args, make([]string, 4)), len(step.Args) // an argument that is left out is empty
	switch {
	case strings.Contains(strings.Join(args, ""), "\x00"):
		return errors.New("it has a NUL byte")
	case step.Type == "RUN" && count >= 1 && count <= 2:
		return d.run(args[0], cmp.Or(args[1], d.user))
	case step.Type == "COPY" && count >= 2 && count <= 4:
		return d.copy(step.FilesHash, args[0], args[1], cmp.Or(args[2], d.user), args[3])
	case step.Type == "ENV" && count >= 2 && count%2 == 0:
		return d.setVariables(step.Args)
	case step.Type == "USER" && count == 1:
		return d.setUser(args[0])
	case step.Type == "WORKDIR" && count == 1 && args[0] != "":
		d.setDir(args[0])
		return nil
	}
	return errors.New("a step is RUN with a command, COPY with a source and a destination, ENV with names and values, USER with a user, or WORKDIR with a path")
}

func (d *Dockerfile) add(text string) { d.Lines = append(d.Lines, Line{text, d.step}) }

// become makes a user run the next lines.
func (d *Dockerfile) become(user string) {
	if d.lineUser != user {
		d.add("USER " + user)
		d.lineUser = user
	}
}

func (d *Dockerfile) run(command, user string) error {
	if err := checkUser(user); err != nil {
		return err
	}
	args := []string{"/bin/bash", "-l", "-c", command}
	if !d.HasDir {
		args = slices.Concat([]string{"/bin/sh", "-c", `cd && exec "$@"`, "sh"}, args)
	}
	d.become(user)
	d.add("RUN " + jsonArray(args))
	return nil
}

var scriptComment = regexp.MustCompile(`(?m)^#.*\n`)

// runAsRoot runs a call of a function in steps.sh. Any flags of RUN end with a space.
func (d *Dockerfile) runAsRoot(flags, call string, args ...string) {
	d.become("root")
	d.add("RUN " + flags + jsonArray(slices.Concat([]string{"/bin/sh", "-ec", scriptComment.ReplaceAllString(script, "") + call, "sh"}, args)))
}

func jsonArray(words []string) string {
	text, _ := json.Marshal(words) // strings can't fail; it also escapes the < that would start a here-document
	return string(text)
}

var (
	userSyntax = regexp.MustCompile(`^\w[\w.-]{0,63}(:\w[\w.-]{0,63})?$`)
	nameSyntax = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`) // of a variable, or of a user who can be created
	modeSyntax = regexp.MustCompile(`^[0-7]{0,4}$`)
	hashSyntax = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func checkUser(user string) error {
	if !userSyntax.MatchString(user) {
		return fmt.Errorf("%.80q is no user; give USER or USER:GROUP, each a name or a number", user)
	}
	return nil
}

// CheckHash returns an error unless a text can be a step's FilesHash.
func CheckHash(hash string) error {
	if !hashSyntax.MatchString(hash) {
		return fmt.Errorf("%.80q is no hash of files; give 64 hex digits", hash)
	}
	return nil
}

// setUser creates the user if need be, as E2B does.
func (d *Dockerfile) setUser(user string) error {
	if err := checkUser(user); err != nil {
		return err
	}
	if nameSyntax.MatchString(user) && !d.hasUser[user] {
		d.runAsRoot("", `add_user "$1"`, user)
	}
	d.user, d.hasUser[user] = user, true
	return nil
}

// setDir creates a missing directory first, since the builder would give it to root.
func (d *Dockerfile) setDir(dir string) {
	if !d.HasDir && !strings.HasPrefix(dir, "$") {
		dir = path.Join("/", dir)
	}
	word := d.quoteWithVariables(dir)
	if d.user != "root" {
		d.runAsRoot("", `make_dir "$1" `+strings.ReplaceAll(word, "`", "\\`"), d.user) // in all else, a shell reads the word as the builder does
	}
	d.add("WORKDIR " + word)
	d.HasDir = true
}

func (d *Dockerfile) setVariables(pairs []string) error {
	line := "ENV"
	for pair := range slices.Chunk(pairs, 2) {
		if !nameSyntax.MatchString(pair[0]) {
			return fmt.Errorf("%.80q can't name a variable; use letters, digits and _", pair[0])
		}
		line += " " + pair[0] + "=" + d.quoteWithVariables(pair[1])
	}
	d.add(line)
	return nil
}

// copy has the tar unpacked in the guest, so that the host never reads it.
func (d *Dockerfile) copy(hash, source, destination, owner, mode string) error {
	if err := cmp.Or(CheckHash(hash), checkUser(owner)); err != nil {
		return err
	}
	if source = withoutPattern(source); source == ".." || strings.HasPrefix(source, "../") || path.IsAbs(source) {
		return errors.New("its source must be within the template's context")
	}
	if !modeSyntax.MatchString(mode) {
		return fmt.Errorf("%.20q is no mode; give up to four octal digits", mode)
	}
	homeOf, _, _ := strings.Cut(d.user, ":")
	if d.HasDir {
		homeOf = ""
	}
	const archive = "/run/template-files"
	d.runAsRoot("--mount=type=bind,source="+hash+",target="+archive+" ", `copy "$@"`, archive, source, cmp.Or(destination, "."), owner, mode, homeOf)
	return nil
}

// withoutPattern returns the directory in which a pattern starts, or all of a path that has none.
// The client has matched the pattern, and its tar has only the matches.
func withoutPattern(source string) string {
	if i := strings.IndexAny(source, "*?[{"); i >= 0 {
		return path.Dir(source[:i] + "x")
	}
	return path.Clean(source)
}

// variableUse matches $NAME, ${NAME}, and ${NAME:-WORD} or ${NAME:+WORD} with a plain word.
var variableUse = regexp.MustCompile(`\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(:[-+][\w./:-]*)?\}`)

// quoteWithVariables is quote, except that the builder replaces the variables in the text.
func (d *Dockerfile) quoteWithVariables(text string) string {
	var word strings.Builder
	for {
		use := variableUse.FindStringIndex(text)
		if use == nil {
			return `"` + word.String() + d.escape(text) + `"`
		}
		word.WriteString(d.escape(text[:use[0]]) + text[use[0]:use[1]])
		text = text[use[1]:]
	}
}

// quote returns a word of a Dockerfile that means exactly the text.
func (d *Dockerfile) quote(text string) string { return `"` + d.escape(text) + `"` }

// escape returns text for use in double quotes. A line can't hold a line break, so an ARG stands for each of those.
func (d *Dockerfile) escape(text string) string {
	text = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`).Replace(text)
	for _, arg := range []struct{ name, value string }{{"WAXVM_LF", "\n"}, {"WAXVM_CR", "\r"}} {
		if strings.Contains(text, arg.value) && d.Args[arg.name] == "" {
			d.add("ARG " + arg.name)
			d.Args[arg.name] = arg.value
		}
		text = strings.ReplaceAll(text, arg.value, "${"+arg.name+"}")
	}
	return text
}
