package mcpserver

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/changetext"
)

var undoTool = &mcp.Tool{
	Name:        "undo",
	Annotations: &mcp.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)},
	Description: `Put all files in the virtual machine back as they were just before one use of bash, write, edit or undo. That also takes back every later change, whatever made it; diff with since shows them all.

It ends all running scripts and background jobs. It can't take back what was sent over the network.

An undo is itself a change with an ID, so undoing it restores the files. To go further back, give an earlier ID.`,
}

type undoArgs struct {
	ID string `json:"id,omitempty" jsonschema:"The ID from a result. The default is the latest that changed files."`
}

func (s *server) undo(ctx context.Context, args undoArgs) (*mcp.CallToolResult, error) {
	if err := s.writing.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.writing.release()
	if args.ID == "" {
		var latest host.DiffSpan
		for _, err := range s.session.Diff(ctx, host.DiffOptions{Span: &latest}) {
			if err != nil {
				return nil, err
			}
			break
		}
		args.ID = latest.ID
	}
	undo, err := s.session.Undo(ctx, args.ID, host.UndoOptions{})
	if err != nil {
		return nil, err
	}
	return textResult("%sThe files are as they were before %.200s, and all scripts and background jobs have ended. To take this back, undo %s.",
		note(undo.CheckpointWarning), changetext.Quote(args.ID), undo.ID), nil
}
