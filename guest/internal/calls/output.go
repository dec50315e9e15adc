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

// output numbers a call's bytes, and holds those that an attached client has yet to consume.
type output struct {
	window      []chunk // contiguous, up to end
	end         int64
	stderrBytes int64
	log         *records.Log // nil without an ID
}

type chunk struct {
	offset int64
	stderr bool
	data   []byte
	loan   mem.Buffer // holds data, unless that is small
}

// smallChunk is the size up to which writes are joined, rather than each kept in a buffer from the pool.
const smallChunk = 4 << 10

func (c chunk) end() int64 { return c.offset + int64(len(c.data)) }

// start is the offset of the first byte in the window.
func (o *output) start() int64 {
	if len(o.window) == 0 {
		return o.end
	}
	return o.window[0].offset
}

func (o *output) full() bool {
	const chunkOverhead = 64
	return o.end-o.start()+chunkOverhead*int64(len(o.window)) >= windowSize()
}

// windowSize is how far a process may get ahead of a client. More means fewer waits, where memory allows.
var windowSize = sync.OnceValue(func() int64 {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // fails for no valid pointer
	return min(max(int64(machine.Totalram)*int64(machine.Unit)/128, protocol.Window), 4*protocol.Window)
})

// largeChunk is the most that one read takes, since each costs a message, and a switch to the process and back.
// It is a power of two, as the pool's buffers are, and leaves room in the window for two more.
func largeChunk() int { return min(1<<(bits.Len64(uint64(windowSize()/3))-1), protocol.MaxBulk) }

// add takes output in a buffer from the pool.
func (o *output) add(buffer *[]byte, stderr bool) {
	data, last := *buffer, len(o.window)-1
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
	if o.end += int64(len(data)); stderr {
		o.stderrBytes += int64(len(data))
	}
}

// trim drops the chunks that end at or before offset.
func (o *output) trim(offset int64) {
	for len(o.window) > 0 && o.window[0].end() <= offset {
		if loan := o.window[0].loan; loan != nil {
			loan.Free()
		}
		o.window[0] = chunk{}
		o.window = o.window[1:]
	}
}

// next returns output from an offset before the end, and moves the offset past it.
// If it also returns a buffer, that holds the output's data, and the caller must free it.
func (o *output) next(offset *int64) (output *pb.Output, data mem.Buffer, err error) {
	at := *offset
	switch {
	case at >= o.start():
		c := o.window[sort.Search(len(o.window), func(i int) bool { return o.window[i].end() > at })]
		output, *offset = &pb.Output{Offset: at, Stderr: c.stderr}, c.end()
		if c.loan == nil || at > c.offset {
			output.Data = bytes.Clone(c.data[at-c.offset:])
			return output, nil, nil
		}
		c.loan.Ref()
		return output, c.loan, nil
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

// sendWith sends a response, whose field "output" lacks its data if that is given apart.
func sendWith(stream grpc.ServerStream, response proto.Message, data mem.Buffer) error {
	if data == nil {
		return stream.SendMsg(response)
	}
	output := response.ProtoReflect().Descriptor().Fields().ByName("output")
	path := []protowire.Number{output.Number(), output.Message().Fields().ByName("data").Number()}
	return stream.SendMsg(&bulk.Message{Rest: response, Path: path, Data: data})
}
