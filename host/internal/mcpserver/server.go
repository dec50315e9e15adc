// Package mcpserver offers a session to an agent as tools of the Model Context Protocol.
// Agents rely on the names of the tools and of their arguments, which docs/mcp.md lists, so they must not change.
package mcpserver

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host"
)

// Options tell the server what it would otherwise have to wake the session to learn.
type Options struct {
	Version   string // waxvm's version
	Desktop   bool   // whether the session's image has a display
	Throwaway bool   // whether the session is deleted when the server exits
}

const (
	maxRequest    = 16 << 20 // in bytes
	maxConcurrent = 16       // further tool calls wait, which bounds their total memory
)

type server struct {
	mcp      *mcp.Server
	session  *host.Session
	ctx      context.Context // ends when the server stops
	running  semaphore       // limits all tool calls
	writing  semaphore       // serializes writes, because an edit reads and then writes, and agents send several at once
	decoding semaphore       // serializes decoding, because a small file can hold a very large image
	restarts restartDetector

	checkpoints bool // whether the session's spec had checkpoints when the server started
}

// Serve speaks the protocol on stdin and stdout until stdin or ctx ends. It then kills any commands that are still running.
func Serve(ctx context.Context, session *host.Session, options Options) error {
	info, err := session.Info(ctx)
	if err != nil {
		return err
	}
	s := &server{
		session:  session,
		ctx:      ctx,
		running:  make(semaphore, maxConcurrent),
		writing:  make(semaphore, 1),
		decoding: make(semaphore, 1),

		checkpoints: info.Spec.Checkpoints > 0,
	}
	s.mcp = mcp.NewServer(&mcp.Implementation{Name: "waxvm", Version: options.Version}, &mcp.ServerOptions{
		Instructions: instructions(options, info.Spec),
		Capabilities: &mcp.ServerCapabilities{Tools: new(mcp.ToolCapabilities)},
	})
	addTool(s, bashTool(info.Spec), s.bash)
	addTool(s, readTool, s.read)
	addTool(s, writeTool, s.write)
	addTool(s, editTool, s.edit)
	if s.checkpoints {
		addTool(s, diffTool, s.diff)
		addTool(s, undoTool, s.undo)
	}
	if options.Desktop {
		s.addDesktopTools()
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

// addTool registers a tool. Its input schema is derived from Args.
// An error from handle becomes the tool's result, so that the model can read it.
func addTool[Args any](s *server, tool *mcp.Tool, handle func(context.Context, Args) (*mcp.CallToolResult, error)) {
	mcp.AddTool(s.mcp, tool, func(ctx context.Context, request *mcp.CallToolRequest, args Args) (*mcp.CallToolResult, any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.ctx, cancel)()
		defer reportProgress(ctx, request)()
		if err := s.running.acquire(ctx); err != nil {
			return nil, nil, err
		}
		defer s.running.release()
		result, err := handle(ctx, args)
		if err != nil {
			result = textResult("%v", err)
			result.IsError = true
		}
		if tool.Name != bashName { // the session logs each script itself
			s.logUse(ctx, tool.Name, args, result)
		}
		if text, ok := result.Content[0].(*mcp.TextContent); ok {
			text.Text = s.restarts.check(ctx, s.session) + text.Text
		}
		return result, nil, nil
	})
}

var readOnly = &mcp.ToolAnnotations{ReadOnlyHint: true}

func textResult(format string, args ...any) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

// A semaphore admits as many holders at once as its capacity.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }
