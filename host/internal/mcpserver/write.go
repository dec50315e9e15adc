package mcpserver

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

var writeTool = &mcp.Tool{
	Name: "write",
	Description: `Create a file in the virtual machine, with any directories above it, or replace all of an existing one, which keeps its mode, owner and ACL. ` +
		`To change part of a file, use edit.`,
}

type writeArgs struct {
	Path    string `json:"path" jsonschema:"The file's absolute path."`
	Content string `json:"content" jsonschema:"All of the file's text. It is written exactly, so end it with a newline."`
}

func (s *server) write(ctx context.Context, args writeArgs) (*mcp.CallToolResult, error) {
	if err := s.writing.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.writing.release()
	verb := "Replaced"
	notes, err := s.withCheckpoint(ctx, writeTool.Name, args.Path, func() error {
		err := s.checkFile(ctx, args.Path)
		if errors.Is(err, fs.ErrNotExist) {
			verb = "Created"
			err = s.session.MkdirAll(ctx, path.Dir(args.Path), 0o755)
		}
		if err != nil {
			return err
		}
		return s.session.WriteFile(ctx, args.Path, []byte(args.Content), 0o644)
	})
	if err != nil {
		return nil, err
	}
	return textResult("%s%s %s, with %d bytes.", notes, verb, args.Path, len(args.Content)), nil
}
