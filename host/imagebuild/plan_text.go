package imagebuild

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/command"
)

var (
	spaces    = regexp.MustCompile(`\s+`)
	stageName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9._-]*$`)

	keywordAndFlags = regexp.MustCompile(`^\s*\S+(\s+--\S+)*`)
	// sourceFlag matches the NAME of --from=NAME and of --mount=from=NAME, with the text before it.
	sourceFlag = regexp.MustCompile(`((?:\s--|=["']?|,)from=["']?)([^,"'\s]*)`)
	// linkFlag only changes how BuildKit caches a COPY or an ADD, and Buildah refuses it.
	linkFlag = regexp.MustCompile(`\s--link(?:=\w+)?(\s|$)`)
)

// sourcesInFlags returns the names in an instruction's from= flags.
func sourcesInFlags(instruction string) (names []string) {
	for _, match := range sourceFlag.FindAllStringSubmatch(keywordAndFlags.FindString(instruction), -1) {
		names = append(names, match[2])
	}
	return names
}

// text returns the Dockerfile that Buildah gets for the first n steps.
// Each image has the name that rename gives it, and each stage has a name.
func (p *plan) text(n int, rename func(image string) string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "# escape=%c\n", p.escape)
	for _, instruction := range p.globals {
		fmt.Fprintln(&text, instruction)
	}
	for _, s := range p.steps[:n] {
		fmt.Fprintln(&text, s.text(rename))
	}
	return text.String()
}

func (s *step) text(rename func(image string) string) string {
	var names []string
	for _, from := range s.sources {
		switch {
		case from.stage != nil:
			names = append(names, from.stage.name)
		case from.image == scratch:
			names = append(names, scratch)
		default:
			names = append(names, rename(from.image))
		}
	}
	if s.is(command.From) {
		return "FROM " + names[0] + " AS " + s.stage.name
	}

	head := keywordAndFlags.FindString(s.node.Original)
	rest := s.node.Original[len(head):]
	head = sourceFlag.ReplaceAllStringFunc(head, func(flag string) string {
		name := names[0]
		names = names[1:]
		return sourceFlag.FindStringSubmatch(flag)[1] + name
	})
	head = linkFlag.ReplaceAllString(head, "$1")

	var documents string
	for _, document := range s.node.Heredocs {
		documents += "\n" + document.Content + document.Name
	}
	// Once a stage has an ARG, Buildah 1.39 leaves a RUN's here-documents out of its cache key.
	// This flag puts them in. Its mount is under /dev, and so leaves nothing in the image.
	if documents != "" && s.is(command.Run) {
		head += fmt.Sprintf(" --mount=type=tmpfs,target=/dev/.script-%.16x", sha256.Sum256([]byte(documents)))
	}
	return head + rest + documents
}
