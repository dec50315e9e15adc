//go:build linux

package calls

import (
	"bytes"
	"fmt"
	"math/bits"
	"sort"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/guest/internal/bulk"
	"github.com/waxvm/waxvm/guest/internal/records"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// output is a call's stdout and stderr, merged into one sequence in which each byte has an offset. It keeps
// in memory a window of the bytes that some client has not consumed. The call's mutex guards all fields.
type output struct {
	window      []chunk // contiguous, up to end
	end         int64
	stderrBytes int64
	log         *records.Log // older output, on disk; nil for a call without an ID
}

// A chunk is consecutive output from one stream.
type chunk struct {
	offset int64
	stderr bool
	data   []byte
	pooled mem.Buffer // the pooled buffer that holds data, or nil for a small chunk
}

// smallChunk is the size up to which reads are copied and merged. A larger read keeps its pooled buffer.
const smallChunk = 4 << 10

func (c chunk) end() int64 { return c.offset + int64(len(c.data)) }

// start is the offset of the first byte in the window.
func (o *output) start() int64 {
	if len(o.window) == 0 {
		return o.end
	}
	return o.window[0].offset
}

// full reports whether the process must wait for a client to catch up.
func (o *output) full() bool {
	const chunkOverhead = 64
	return o.end-o.start()+chunkOverhead*int64(len(o.window)) >= windowSize()
}

// windowSize is how far a process may get ahead of a client. It grows with the guest's memory, since a
// larger window means fewer waits.
var windowSize = sync.OnceValue(func() int64 {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // can't fail with a valid pointer
	return min(max(int64(machine.Totalram)*int64(machine.Unit)/128, protocol.Window), 4*protocol.Window)
})

// largeChunk is the most that one read takes. It is large because each read costs a message and two context
// switches. It is a power of two, like the pool's buffers, and three such chunks fit in the window.
func largeChunk() int { return min(1<<(bits.Len64(uint64(windowSize()/3))-1), protocol.MaxBulk) }

// add appends output. The buffer must come from bulk.Pool, and add takes ownership of it.
func (o *output) add(buffer *[]byte, stderr bool) {
	data := *buffer
	last := len(o.window) - 1
	if o.log != nil {
		o.log.Append(data, stderr)
	}
	switch {
	case len(data) > smallChunk:
		o.window = append(o.window, chunk{o.end, stderr, data, mem.NewBuffer(buffer, bulk.Pool)})
	case last >= 0 && o.window[last].stderr == stderr && len(o.window[last].data)+len(data) <= smallChunk:
		o.window[last].data = append(o.window[last].data, data...)
		bulk.Pool.Put(buffer)
	default:
		o.window = append(o.window, chunk{o.end, stderr, bytes.Clone(data), nil})
		bulk.Pool.Put(buffer)
	}
	o.end += int64(len(data))
	if stderr {
		o.stderrBytes += int64(len(data))
	}
}

// trim drops the chunks that end at or before offset.
func (o *output) trim(offset int64) {
	for len(o.window) > 0 && o.window[0].end() <= offset {
		if pooled := o.window[0].pooled; pooled != nil {
			pooled.Free()
		}
		o.window[0] = chunk{}
		o.window = o.window[1:]
	}
}

// next returns the output at *offset, and advances the offset past it. The offset must be before o.end.
// Output from before the window is read from the log, or reported as lost.
//
// To avoid a copy, next may return the bytes in data, and not in output.Data. The caller must then free
// data.
func (o *output) next(offset *int64) (output *pb.Output, data mem.Buffer, err error) {
	at := *offset
	switch {
	case at >= o.start():
		c := o.window[sort.Search(len(o.window), func(i int) bool { return o.window[i].end() > at })]
		output = &pb.Output{Offset: at, Stderr: c.stderr}
		*offset = c.end()
		if c.pooled == nil || at > c.offset {
			output.Data = bytes.Clone(c.data[at-c.offset:])
			return output, nil, nil
		}
		c.pooled.Ref()
		return output, c.pooled, nil
	case o.log != nil:
		if output, err = o.log.At(at, o.start()); err != nil {
			return nil, nil, fmt.Errorf("read the call's output: %w", err)
		}
	default:
		output = &pb.Output{Offset: at, Lost: o.start() - at}
	}
	*offset += int64(len(output.GetData())) + output.GetLost()
	return output, nil, nil
}

// sendWith sends a response. If data is not nil, it is sent as the response's output.data, and is freed.
func sendWith(stream grpc.ServerStream, response proto.Message, data mem.Buffer) error {
	if data == nil {
		return stream.SendMsg(response)
	}
	output := response.ProtoReflect().Descriptor().Fields().ByName("output")
	path := []protowire.Number{output.Number(), output.Message().Fields().ByName("data").Number()}
	return stream.SendMsg(&bulk.Message{Rest: response, Path: path, Data: data})
}
