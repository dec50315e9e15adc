package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

var editTool = &mcp.Tool{
	Name: "edit",
	Description: `Replace a piece of text in a file in the virtual machine.

old_string must match exactly, with its spaces and tabs and without the line numbers that read adds. It must occur only once, unless replace_all is set; otherwise nothing is changed. Write line ends as plain newlines: a file with CRLF keeps them.`,
}

type editArgs struct {
	Path string `json:"path" jsonschema:"The file's absolute path."`
	Old  string `json:"old_string" jsonschema:"The text to replace, with enough around it to be unique."`
	New  string `json:"new_string" jsonschema:"The text to put in its place. If empty, the old text is deleted."`
	All  bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence."`
}

const maxEditSize = 8 << 20

func (s *server) edit(ctx context.Context, args editArgs) (*mcp.CallToolResult, error) {
	if err := s.writing.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.writing.release()
	file, err := s.open(ctx, args.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	before, err := io.ReadAll(io.LimitReader(file, maxEditSize+1))
	if err != nil {
		return nil, err
	}
	after, where, err := args.apply(string(before))
	if err != nil {
		return nil, fmt.Errorf("%s is unchanged: %w", args.Path, err)
	}
	notes, err := s.withCheckpoint(ctx, editTool.Name, args.Path, func() error { return s.session.WriteFile(ctx, args.Path, []byte(after), 0o644) })
	if err != nil {
		return nil, err
	}
	return textResult("%sEdited %s %s.", notes, args.Path, where), nil
}

// apply returns the edited file, and a phrase that says where it changed. It searches the file as the read tool
// shows it, with CRLF as LF, unless the old text contains a CR. Bytes outside the matches are unchanged.
func (e editArgs) apply(file string) (edited, where string, _ error) {
	view := file
	if !strings.Contains(e.Old, "\r") {
		view = strings.ReplaceAll(file, "\r\n", "\n")
	}
	count := strings.Count(view, e.Old)
	first, last := strings.Index(view, e.Old), strings.LastIndex(view, e.Old)
	lineOf := func(offset int) int { return 1 + strings.Count(view[:offset], "\n") }
	switch {
	case e.Old == "":
		return "", "", errors.New("old_string is empty; to make or replace a whole file, use write")
	case e.Old == e.New:
		return "", "", errors.New("old_string and new_string are the same")
	case len(file)+count*max(0, len(e.New)-len(e.Old)) > maxEditSize:
		return "", "", fmt.Errorf("edit handles files of up to %d MiB; use sed with bash", maxEditSize>>20)
	case count == 0:
		return "", "", errors.New("old_string is not in it; read the file again, and copy the text with its exact spaces and tabs")
	case first != last && !e.All: // unlike count, this also catches overlapping matches
		return "", "", fmt.Errorf("old_string is in it more than once, first on line %d and last on line %d; "+
			"add the text around the one that you mean, or set replace_all", lineOf(first), lineOf(last))
	}
	where = fmt.Sprintf("on line %d", lineOf(first))
	if count > 1 {
		where = fmt.Sprintf("in %d places", count)
	}
	if len(view) == len(file) {
		return strings.ReplaceAll(file, e.Old, e.New), where, nil
	}
	return e.replaceAmongCRLF(file, view), where, nil
}

// replaceAmongCRLF replaces the matches in a file that has CRLF line endings. The view is that file with CRLF as LF.
// The new text gets the line ending of the text that it replaces or, if that has none, of the file's first line.
func (e editArgs) replaceAmongCRLF(file, view string) string {
	// take consumes the part of file that corresponds to the view's next n bytes.
	take := func(n int) (taken string) {
		end := 0
		for range n {
			if strings.HasPrefix(file[end:], "\r\n") {
				end++
			}
			end++
		}
		taken, file = file[:end], file[end:]
		return taken
	}
	firstLine, _, _ := strings.Cut(file, "\n")
	withCRLF := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(e.New)
	var edited strings.Builder
	for between := range strings.SplitSeq(view, e.Old) {
		edited.WriteString(take(len(between)))
		if file == "" {
			break
		}
		sampleLine, _, hasLineEnd := strings.Cut(take(len(e.Old)), "\n")
		if !hasLineEnd {
			sampleLine = firstLine
		}
		if strings.HasSuffix(sampleLine, "\r") {
			edited.WriteString(withCRLF)
		} else {
			edited.WriteString(e.New)
		}
	}
	return edited.String()
}
