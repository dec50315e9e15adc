package callstream

import (
	"cmp"
	"fmt"
	"io"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxGaps bounds the memory that a guest can use up by reporting gaps.
const maxGaps = 1024

// An Output is a piece of a call's output, or a gap in it.
type Output struct {
	Offset int64 // counts the bytes of stdout and stderr together
	Data   []byte
	Stderr bool
	Lost   int64 // the length of the gap, if this is one
}

// End returns the offset of the output that follows.
func (o Output) End() int64 { return o.Offset + int64(len(o.Data)) + o.Lost }

// A Gap is a range of output that the guest no longer has.
type Gap struct{ Offset, Length int64 }

// checkOutput converts a guest's message. It returns an error unless the output begins at offset and advances it.
func checkOutput(message *pb.Output, offset int64) (Output, error) {
	output := Output{Offset: message.GetOffset(), Data: message.GetData(), Stderr: message.GetStderr(), Lost: message.GetLost()}
	if output.Offset != offset || output.Lost < 0 || output.End() <= offset {
		return Output{}, fmt.Errorf("the guest sent output for offset %d when %d was due", output.Offset, offset)
	}
	return output, nil
}

// deliver passes output to the caller, unless the client has left. If that fails, the client leaves.
func (c *Call) deliver(output Output) {
	if c.ctx.Err() != nil {
		return
	}
	if err := c.write(output); err != nil {
		c.leave(err)
		return
	}
	c.outbox.acknowledge(output.End())
	if c.config.OnOutput == nil { // unlike a writer, that function may keep the data
		recycle(output.Data)
	}
}

func (c *Call) write(output Output) error {
	if c.config.OnOutput != nil {
		c.config.OnOutput(output)
	}
	w := c.config.Stdout
	if output.Stderr {
		w = c.config.Stderr
	}
	if w != nil && len(output.Data) > 0 {
		if n, err := w.Write(output.Data); err != nil || n < len(output.Data) {
			return fmt.Errorf("write the call's output: %w", cmp.Or(err, io.ErrShortWrite))
		}
	}
	if output.Lost > 0 {
		if len(c.end.Gaps) == maxGaps {
			return fmt.Errorf("the guest reported over %d gaps in the output", maxGaps)
		}
		c.end.Gaps = append(c.end.Gaps, Gap{output.Offset, output.Lost})
	}
	return nil
}
