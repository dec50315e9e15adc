package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/anthropics/anthropic-sdk-go/v2"
)

const (
	system      = "You are root on a Linux machine of your own. Its files last between messages; its processes may not."
	interrupted = "The harness stopped before this call had a result. It may have run in full, in part or not at all."
	maxSteps    = 100   // replies in one turn
	maxTokens   = 16000 // in one reply
)

type agent struct {
	client     anthropic.Client
	model      anthropic.Model
	transcript transcript
	messages   chan message // during a turn, only input arrives
}

// turn has the model answer a message, and runs its tool calls until it makes no more.
// The model gets any input before its next reply.
// The message is saved only with the first reply, so a message that the API refuses can't break later turns.
func (a *agent) turn(ctx context.Context, text string) error {
	if err := a.transcript.load(); err != nil {
		return err
	}
	a.transcript.add(anthropic.NewUserMessage(anthropic.NewTextBlock(text)))
	for range maxSteps {
		for len(a.messages) > 0 {
			a.transcript.add(anthropic.NewUserMessage(anthropic.NewTextBlock((<-a.messages).Text)))
		}
		reply, err := a.ask(ctx)
		if err != nil {
			return err
		}
		// A reply that was cut off or refused is not saved, and its tool calls, which may be partial, don't run.
		if err := checkStop(reply.StopReason); err != nil {
			return err
		}
		if len(reply.Content) > 0 {
			a.transcript.add(reply.ToParam())
		}
		var calls []anthropic.ContentBlockUnion
		for _, block := range reply.Content {
			if block.Type == "tool_use" {
				calls = append(calls, block)
			}
		}
		if len(calls) > 0 {
			err = a.runTools(ctx, calls)
		} else if err = a.transcript.save(); len(a.messages) == 0 {
			return err
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("stopped after %d steps; send another message to go on", maxSteps)
}

// checkStop returns an error unless the model stopped because its reply was complete.
func checkStop(reason anthropic.StopReason) error {
	switch reason {
	case anthropic.StopReasonEndTurn, anthropic.StopReasonToolUse:
		return nil
	case anthropic.StopReasonRefusal:
		return errors.New("the model refused to go on")
	case anthropic.StopReasonMaxTokens:
		return fmt.Errorf("the model's reply was cut off at %d tokens; ask for less at a time", maxTokens)
	default:
		return fmt.Errorf("the model stopped before its reply was whole, with the reason %q", reason)
	}
}

// ask streams the model's next reply to stdout, and returns it.
func (a *agent) ask(ctx context.Context) (reply anthropic.Message, err error) {
	stream := a.client.Messages.NewStreaming(ctx, anthropic.MessageNewParams{
		Model:     a.model,
		MaxTokens: maxTokens,
		System:    []anthropic.TextBlockParam{{Text: system}},
		Tools:     []anthropic.ToolUnionParam{{OfTool: &bashTool}},
		Messages:  a.transcript.messages,
	})
	defer stream.Close()
	for stream.Next() {
		event := stream.Current()
		if err := reply.Accumulate(event); err != nil {
			return reply, err
		}
		switch {
		case event.Type == "content_block_delta":
			fmt.Print(event.Delta.Text)
		case event.Type == "content_block_stop" && reply.Content[event.Index].Type == "text":
			fmt.Println()
		case event.Type == "message_stop":
			return reply, nil
		}
	}
	return reply, errors.Join(errors.New("the model gave no whole reply"), stream.Err())
}

// runTools runs the tool calls of one reply. It first saves an "interrupted" result for each call, and replaces that
// once the call has run. So whenever the harness dies, the API accepts the transcript, and no call runs twice.
func (a *agent) runTools(ctx context.Context, calls []anthropic.ContentBlockUnion) error {
	results := make([]anthropic.ContentBlockParamUnion, len(calls))
	for i, call := range calls {
		results[i] = anthropic.NewToolResultBlock(call.ID, interrupted, true)
	}
	last := len(a.transcript.messages)
	a.transcript.add(anthropic.NewUserMessage(results...))
	for i, call := range calls {
		if err := a.transcript.save(); err != nil {
			return err
		}
		output, err := bash(ctx, call.Input)
		if err != nil {
			output += "\n" + err.Error()
		}
		results[i] = anthropic.NewToolResultBlock(call.ID, output, err != nil)
		a.transcript.messages[last] = anthropic.NewUserMessage(results...)
	}
	return a.transcript.save()
}
