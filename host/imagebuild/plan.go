package imagebuild

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/command"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// maxSteps is the greatest number of instructions in a Dockerfile.
const maxSteps = 1000

// A plan is a Dockerfile as Docker's own parser reads it, with every stage and image that it names worked out.
// The host needs that much to provide the images. What the instructions do is up to Buildah.
type plan struct {
	escape  rune
	globals []string // the ARG instructions before the first stage
	steps   []*step  // of the stages that the target needs, in order
	target  *stage
}

// A stage is a FROM instruction, and the instructions that follow it.
type stage struct {
	name  string // in lower case; made up if the Dockerfile gives none
	steps []*step
}

// A step is one instruction of a stage.
type step struct {
	node    *parser.Node
	stage   *stage
	sources []source // what FROM names, or else what each of the instruction's from= flags names
}

// A source is either an earlier stage or an image.
type source struct {
	stage *stage
	image string // as the Dockerfile names it
}

const scratch = "scratch"

func (s *step) is(keyword string) bool { return strings.EqualFold(s.node.Value, keyword) }

// fail blames the step for err.
func (s *step) fail(err error) *StepError {
	return &StepError{Line: s.node.StartLine, Instruction: strings.TrimSpace(s.node.Original), Err: err}
}

// A planner holds what the instructions so far have defined.
type planner struct {
	plan
	lexer     *shell.Lex
	platform  string
	given     map[string]string // the caller's build arguments
	arguments []string          // NAME=value, for the arguments that FROM can use; later entries win
	stages    []*stage
}

func newPlan(text string, opts Options, platform string) (*plan, error) {
	parsed, err := parser.Parse(strings.NewReader(text))
	if located, ok := errors.AsType[*parser.LocationError](err); ok {
		return nil, &StepError{Line: max(located.Locations[0][0].Start.Line, 1), Err: invalid("%v", err)}
	} else if err != nil {
		return nil, err
	}
	if len(parsed.AST.Children) > maxSteps {
		return nil, invalid("the Dockerfile has more than the limit of %d instructions", maxSteps)
	}
	p := planner{plan: plan{escape: parsed.EscapeToken}, lexer: shell.NewLex(parsed.EscapeToken), platform: platform, given: opts.Args}
	system, cpu, _ := strings.Cut(platform, "/")
	for _, side := range []string{"BUILD", "TARGET"} {
		p.arguments = append(p.arguments, side+"PLATFORM="+platform, side+"OS="+system, side+"ARCH="+cpu)
	}
	for _, node := range parsed.AST.Children {
		s := &step{node: node}
		if err := p.add(s); err != nil {
			return nil, s.fail(err)
		}
	}
	if err := p.choose(opts.Target); err != nil {
		return nil, err
	}
	return &p.plan, p.checkSteps()
}

// invalid returns an error that matches fs.ErrInvalid, and has only the given text.
func invalid(format string, args ...any) error { return invalidError(fmt.Sprintf(format, args...)) }

type invalidError string

func (e invalidError) Error() string      { return string(e) }
func (invalidError) Is(target error) bool { return target == fs.ErrInvalid }

func (p *planner) add(s *step) error {
	_, known := command.Commands[strings.ToLower(s.node.Value)]
	switch {
	case !known:
		return invalid("there is no such instruction; to continue a line, end it with %c", p.escape)
	case s.is(command.From):
		return p.addStage(s)
	case len(p.stages) == 0 && s.is(command.Arg):
		return p.addGlobal(s.node)
	case len(p.stages) == 0:
		return invalid("only ARG can come before the first FROM")
	}
	for _, word := range sourcesInFlags(s.node.Original) {
		name, err := p.expand(word)
		if err != nil {
			return err
		}
		from := p.sourceNamed(name)
		if index, err := strconv.Atoi(name); err == nil && index >= 0 && index < len(p.stages) {
			from = source{stage: p.stages[index]}
		}
		s.sources = append(s.sources, from)
	}
	s.stage = p.stages[len(p.stages)-1]
	s.stage.steps = append(s.stage.steps, s)
	return nil
}

func words(node *parser.Node) (all []string) {
	for word := node.Next; word != nil; word = word.Next {
		all = append(all, word.Value)
	}
	return all
}

// maxValue limits the words that the host expands, and their values, since each ARG could double the one before.
const maxValue = 4096

var (
	// replaceAll matches the start of ${NAME//OLD/NEW}. Each that is nested in another multiplies the value's length.
	replaceAll   = regexp.MustCompile(`\$\{[^/{}:]*//`)
	errLongValue = invalid("an image's name, or an ARG before the first FROM, can have %d bytes and one ${NAME//OLD/NEW}", maxValue)
)

func (p *planner) expand(word string) (string, error) {
	if len(word) > maxValue || len(replaceAll.FindAllString(word, 2)) > 1 {
		return "", errLongValue
	}
	value, _, err := p.lexer.ProcessWord(word, shell.EnvsFromSlice(p.arguments))
	switch {
	case err != nil:
		return "", invalid("%.200v", err)
	case len(value) > maxValue:
		return "", errLongValue
	}
	return value, nil
}

func (p *planner) addGlobal(node *parser.Node) error {
	p.globals = append(p.globals, node.Original)
	for _, word := range words(node) {
		name, fallback, hasDefault := strings.Cut(word, "=")
		if value, isGiven := p.given[name]; isGiven {
			p.arguments = append(p.arguments, name+"="+value)
		} else if hasDefault {
			value, err := p.expand(fallback)
			if err != nil {
				return err
			}
			p.arguments = append(p.arguments, name+"="+value)
		}
	}
	return nil
}

func (p *planner) addStage(s *step) error {
	s.stage = &stage{name: fmt.Sprint("stage-", len(p.stages)), steps: []*step{s}}
	args := words(s.node)
	switch {
	case len(args) == 3 && strings.EqualFold(args[1], "as") && stageName.MatchString(args[2]):
		s.stage.name = strings.ToLower(args[2])
	case len(args) != 1:
		return invalid("write FROM IMAGE or FROM IMAGE AS NAME, where NAME starts with a letter")
	}
	if p.sourceNamed(s.stage.name).stage != nil {
		return invalid("an earlier stage has the name %s", s.stage.name)
	}
	name, err := p.expand(args[0])
	s.sources = []source{p.sourceNamed(name)}
	p.stages = append(p.stages, s.stage)
	return err
}

func (p *planner) sourceNamed(name string) source {
	if i := slices.IndexFunc(p.stages, func(s *stage) bool { return strings.EqualFold(s.name, name) }); i >= 0 {
		return source{stage: p.stages[i]}
	}
	return source{image: name}
}

// choose keeps the steps of the target, and of the stages that it needs.
func (p *planner) choose(target string) error {
	if len(p.stages) == 0 {
		return invalid("the Dockerfile has no FROM")
	}
	p.target = p.sourceNamed(cmp.Or(target, p.stages[len(p.stages)-1].name)).stage
	if p.target == nil {
		var names []string
		for _, s := range p.stages {
			names = append(names, s.name)
		}
		return invalid("the Dockerfile has no stage %.64q; its stages are: %.500s", target, strings.Join(names, ", "))
	}
	needed := map[*stage]bool{p.target: true}
	for _, candidate := range slices.Backward(p.stages) {
		if !needed[candidate] {
			continue
		}
		p.steps = slices.Concat(candidate.steps, p.steps)
		for _, s := range candidate.steps {
			for _, from := range s.sources {
				needed[from.stage] = true
			}
		}
	}
	return nil
}

// checkSteps refuses what matters only in a stage that is needed.
func (p *planner) checkSteps() error {
	for _, s := range p.steps {
		for _, from := range s.sources {
			switch {
			case from == source{}:
				return s.fail(invalid("the image's name is empty; give its ARG a value, before the first FROM"))
			case !s.is(command.From) && (from.stage == s.stage || p.sourceNamed(from.image).stage != nil):
				return s.fail(invalid("a step can read only from an earlier stage"))
			}
		}
		if err := p.checkPlatform(s); err != nil {
			return s.fail(err)
		}
	}
	return nil
}

func (p *planner) checkPlatform(s *step) error {
	for _, flag := range s.node.Flags {
		if word, ok := strings.CutPrefix(flag, "--platform="); ok {
			platform, err := p.expand(word)
			if err != nil || platform == "" || strings.HasPrefix(platform+"/", p.platform+"/") {
				return err
			}
			return invalid("this host's guests run only %s; build it on a host for %.64q", p.platform, platform)
		}
	}
	return nil
}

// images yields each image that the steps name, other than scratch, with the first step that names it.
func (p *plan) images() iter.Seq2[string, *step] {
	return func(yield func(string, *step) bool) {
		seen := map[string]bool{"": true, scratch: true}
		for _, s := range p.steps {
			for _, from := range s.sources {
				if !seen[from.image] && !yield(from.image, s) {
					return
				}
				seen[from.image] = true
			}
		}
	}
}

// rootImage returns the image on which the target is built, through any other stages.
func (p *plan) rootImage() string {
	from := source{stage: p.target}
	for from.stage != nil {
		from = from.stage.steps[0].sources[0]
	}
	return from.image
}
