// Package mcpserver offers a session to an agent as tools of the Model Context Protocol.
// The names of the tools and of their arguments are promises; docs/mcp.md lists them.
package mcpserver

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host"
)

// Options say what there is to know of the session without waking it.
type Options struct {
	Version   string // waxvm's
	Desktop   bool   // whether its image has a display
	Throwaway bool   // whether it ends with the server
}

const (
	maxRequest = 16 << 20
	maxAtOnce  = 16 // further calls of tools wait, which bounds the memory of all together
)

type server struct {
	mcp      *mcp.Server
	session  *host.Session
	life     context.Context
	running  turns
	writing  turns // an edit reads and then writes, and agents send several at once
	decoding turns // a small file can be a very large image
	boots    bootWatch
}

// Serve speaks the protocol on stdin and stdout until stdin or ctx ends. It kills the commands that are still running then.
func Serve(ctx context.Context, session *host.Session, options Options) error {
	info, err := session.Info(ctx)
	if err != nil {
		return err
	}
	s := &server{session: session, life: ctx, running: make(turns, maxAtOnce), writing: make(turns, 1), decoding: make(turns, 1)}
	s.mcp = mcp.NewServer(&mcp.Implementation{Name: "waxvm", Version: options.Version}, &mcp.ServerOptions{
		Instructions: instructions(options, info.Spec),
		Capabilities: &mcp.ServerCapabilities{Tools: new(mcp.ToolCapabilities)},
	})
	offer(s, bashTool(info.Spec), s.bash)
	offer(s, readTool, s.read)
	offer(s, writeTool, s.write)
	offer(s, editTool, s.edit)
	if options.Desktop {
		s.offerDesktop()
	}
	if err := s.mcp.Run(ctx, &mcp.StdioTransport{MaxLineLength: maxRequest}); err != nil {
		return fmt.Errorf("speak MCP with the client: %w", err)
	}
	return nil
}

func instructions(options Options, spec host.Spec) string {
	lifetime := "Its files last between conversations."
	if options.Throwaway {
		lifetime = "It is deleted, with all its files, when this connection ends."
	}
	return "These tools work in a sealed Linux virtual machine of your own. It shares no files with the user's computer, " +
		"and reaches only the hosts that the user has allowed. " + lifetime + " " + describeIdling(spec)
}

// offer adds a tool, whose schema comes from the type of its arguments. An error is told to the model as the tool's result.
func offer[Args any](s *server, tool *mcp.Tool, handle func(context.Context, Args) (*mcp.CallToolResult, error)) {
	mcp.AddTool(s.mcp, tool, func(ctx context.Context, request *mcp.CallToolRequest, args Args) (*mcp.CallToolResult, any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		defer reportProgress(ctx, request)()
		if err := s.running.take(ctx); err != nil {
			return nil, nil, err
		}
		defer s.running.release()
		result, err := handle(ctx, args)
		if err != nil {
			result = say("%v", err)
			result.IsError = true
		}
		if text, ok := result.Content[0].(*mcp.TextContent); ok {
			text.Text = s.boots.check(ctx, s.session) + text.Text
		}
		return result, nil, nil
	})
}

var readOnly = &mcp.ToolAnnotations{ReadOnlyHint: true}

func say(format string, args ...any) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

// turns let as many go ahead at once as the channel has room for.
type turns chan struct{}

func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turns) release() { <-t }
