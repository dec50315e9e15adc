package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/changetext"
)

var diffTool = &mcp.Tool{
	Name:        "diff",
	Annotations: readOnly,
	Description: `List the files in the virtual machine that one use of bash, write, edit or undo added, changed, removed or renamed. Each of those tools gives an ID in its result.

Whatever else changed files at the same time, such as a background job, is listed too. Output over 20 KB is cut.`,
}

type diffArgs struct {
	ID    string `json:"id,omitempty" jsonschema:"The ID from a result. The default is the latest that changed files."`
	Since bool   `json:"since,omitempty" jsonschema:"Show all changes from just before that ID until now, whatever made them."`
	Path  string `json:"path,omitempty" jsonschema:"The absolute path of a directory, to see only what is in it."`
	Patch bool   `json:"patch,omitempty" jsonschema:"Show the changed lines, as git diff does. That leaves out .git."`
}

const (
	maxDiffShown = 2 * shownEnd
	maxPatchRead = 8 << 20 // more than is shown, since the data of binary files is dropped
)

func (s *server) diff(ctx context.Context, args diffArgs) (*mcp.CallToolResult, error) {
	var span host.DiffSpan
	options := host.DiffOptions{ID: args.ID, Since: args.Since, Dir: args.Path, Span: &span}
	describe := s.listChanges
	if args.Patch {
		describe = s.showPatch
	}
	text, cut, err := describe(ctx, options)
	if err != nil {
		return nil, err
	}
	if len(text) > maxDiffShown {
		text, cut = endLine(headOf(text, maxDiffShown)), true
	}
	if cut {
		text += "[the rest is cut; set path to see one directory]\n"
	}
	if span.Overlapped {
		text += "[" + overlapNote + "]\n"
	}
	what, when := "changes", "by"
	if text == "" {
		what = "no changes"
	}
	if args.Since {
		when = "since the start of"
	}
	return textResult("%s[%s in %.200s %s %.200s]", text, what, changetext.Quote(span.Dir), when, changetext.Quote(span.ID)), nil
}

func (s *server) listChanges(ctx context.Context, options host.DiffOptions) (text string, cut bool, _ error) {
	var lines strings.Builder
	for change, err := range s.session.Diff(ctx, options) {
		if err != nil {
			return "", false, err
		}
		fmt.Fprintln(&lines, changetext.Line(options.Span.Dir, change))
		if lines.Len() > maxDiffShown {
			return lines.String(), true, nil
		}
	}
	return lines.String(), false, nil
}

// binaryData matches the encoded contents of a binary file in a patch. Its lines start with a letter, and only
// "literal" lines have a space.
var binaryData = regexp.MustCompile(`(?m)^GIT binary patch\n(literal \d+\n|\S*\n|\S+\z)*`)

func (s *server) showPatch(ctx context.Context, options host.DiffOptions) (text string, cut bool, _ error) {
	var patch cappedPatch
	err := s.session.WritePatch(ctx, &patch, options)
	if cut = errors.Is(err, errPatchFull); err != nil && !cut {
		return "", false, err
	}
	return endLine(escapeBinary(string(binaryData.ReplaceAll(patch, []byte("[binary contents are not shown]\n"))))), cut, nil
}

var errPatchFull = errors.New("the patch is too long")

// A cappedPatch is a writer that fails once it has maxPatchRead bytes.
type cappedPatch []byte

func (c *cappedPatch) Write(p []byte) (int, error) {
	n := min(len(p), maxPatchRead-len(*c))
	*c = append(*c, p[:n]...)
	if n < len(p) {
		return n, errPatchFull
	}
	return n, nil
}
