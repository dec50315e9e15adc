package mcpserver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const progressPace = 5 * time.Second

// reportProgress tells a client that has asked for it how long a call has run, until stop is called.
// Many clients give up on a call that is silent for a minute.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	var reporter sync.WaitGroup
	done := make(chan struct{})
	reporter.Go(func() {
		for elapsed := progressPace; ; elapsed += progressPace {
			select {
			case <-done:
				return
			case <-time.After(progressPace):
			}
			// If the client has gone, so will the call.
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
