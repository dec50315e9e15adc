package mcpserver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const progressInterval = 5 * time.Second

// reportProgress tells the client how long a tool call has run, until stop is called. It does nothing unless the client
// asked for progress. Many clients give up on a call that is silent for a minute.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	var reporter sync.WaitGroup
	done := make(chan struct{})
	reporter.Go(func() {
		for elapsed := progressInterval; ; elapsed += progressInterval {
			select {
			case <-done:
				return
			case <-time.After(progressInterval):
			}
			// This fails only if the client has gone, which also cancels the call.
			_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
				ProgressToken: token, Progress: elapsed.Seconds(), Message: fmt.Sprintf("running for %v", elapsed),
			})
		}
	})
	return func() {
		close(done)
		reporter.Wait() // no progress may follow the result
	}
}
