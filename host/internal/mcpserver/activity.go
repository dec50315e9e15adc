package mcpserver

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// newCallID returns an ID for a script, so that the session keeps its command, its result and its output.
func newCallID() string { return "mcp-" + strings.ToLower(rand.Text()[:10]) }

// logUse adds the use of a tool to the session's activity log. A failure to log is not the model's concern.
func (s *server) logUse(ctx context.Context, tool string, args any, result *mcp.CallToolResult) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if text, ok := args.(withText); ok {
		args = text.withoutText()
	}
	var described strings.Builder
	encoder := json.NewEncoder(&described)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(args) // they were decoded from JSON
	outcome := "ok"
	if text, ok := result.Content[0].(*mcp.TextContent); ok && result.IsError {
		outcome = fmt.Sprintf("failed (%.200s)", text.Text)
	}
	_ = s.session.LogActivity(ctx, fmt.Sprintf("mcp %s %s: %s", tool, outcome, strings.TrimSpace(described.String())))
}

// A withText is the arguments of a tool that carry text for a file or a screen. The text may be a password, so the
// log gets only its size.
type withText interface{ withoutText() any }

func (a writeArgs) withoutText() any { return map[string]any{"path": a.Path, "bytes": len(a.Content)} }
func (a editArgs) withoutText() any {
	return map[string]any{"path": a.Path, "old_bytes": len(a.Old), "new_bytes": len(a.New)}
}
func (a typeArgs) withoutText() any { return map[string]any{"bytes": len(a.Text)} }
