package egress

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"

	"github.com/waxvm/waxvm/host/internal/redact"
	"github.com/waxvm/waxvm/host/internal/splice"
)

// The first two bytes of a WebSocket frame, from RFC 6455.
const (
	frameFinal    = 0x80
	frameReserved = 0x70
	frameControl  = 0x08
	frameOpcode   = 0x0f
	frameMasked   = 0x80

	opcodeContinuation = 0
	opcodeBinary       = 2

	maxShortPayload = 125
	length16        = 126
	length64        = 127
)

// maxFragment is the most bytes of a frame that are read at once. A longer frame is passed on in fragments.
const maxFragment = 64 << 10

var errBadFrame = errors.New("the server sent an invalid WebSocket frame")

// redactWebSocket redacts the messages that follow a 101 response. It leaves other protocols alone.
func redactWebSocket(redactor *redact.Redactor, response *http.Response) error {
	server, ok := response.Body.(io.ReadWriteCloser)
	if !ok || !strings.EqualFold(response.Header.Get("Upgrade"), "websocket") {
		return nil
	}
	if response.Header.Get("Sec-Websocket-Extensions") != "" {
		return refuse(http.StatusBadGateway, "the server used a WebSocket extension that was not asked for, in which a secret can't be found")
	}
	response.Body = newRedactedWebSocket(server, redactor)
	return nil
}

// A redactedWebSocket reads a server's frames, and returns frames with the same messages, redacted.
type redactedWebSocket struct {
	io.WriteCloser
	from         *bufio.Reader
	text, binary *redact.Redactor // only text can change its length safely
	ready        bytes.Buffer

	left     uint64           // the unread bytes of the current frame
	final    bool             // whether the current frame ends its message
	opcode   byte             // for the next fragment that Read returns
	redactor *redact.Redactor // for the current message; nil between messages
	held     []byte           // the end of the message so far, which could be the start of a secret
}

func newRedactedWebSocket(server io.ReadWriteCloser, redactor *redact.Redactor) *redactedWebSocket {
	return &redactedWebSocket{WriteCloser: server, from: bufio.NewReader(server), text: redactor, binary: redactor.Masking()}
}

func (w *redactedWebSocket) CloseWrite() error { return splice.CloseWrite(w.WriteCloser) }

func (w *redactedWebSocket) Read(p []byte) (int, error) {
	if w.ready.Len() == 0 {
		if err := w.nextFragment(); err != nil {
			return 0, err
		}
	}
	return w.ready.Read(p)
}

// nextFragment reads a frame or a part of one, and writes it to w.ready as a redacted frame.
func (w *redactedWebSocket) nextFragment() error {
	if w.left == 0 {
		first, size, err := readFrameHeader(w.from)
		if err != nil {
			return err
		}
		if first&frameControl != 0 { // a control frame may come between a message's fragments
			payload, err := w.readPayload(nil, size)
			if err == nil {
				writeFrame(&w.ready, first, []byte(w.binary.String(string(payload))))
			}
			return err
		}
		w.left = size
		w.final = first&frameFinal != 0
		w.opcode = first & frameOpcode
		inMessage := w.redactor != nil
		switch {
		case inMessage != (w.opcode == opcodeContinuation):
			return errBadFrame
		case w.opcode == opcodeBinary:
			w.redactor = w.binary
		case !inMessage:
			w.redactor = w.text
		}
	}
	size := min(w.left, maxFragment)
	piece, err := w.readPayload(w.held, size)
	if err != nil {
		return err
	}
	w.left -= size
	first, last := w.opcode, w.final && w.left == 0
	piece, w.held = w.redactor.Append(nil, piece, last)
	if last {
		first |= frameFinal
		w.redactor = nil
	}
	writeFrame(&w.ready, first, piece)
	w.opcode = opcodeContinuation
	return nil
}

// readPayload returns a copy of prefix, followed by the next size bytes from the server.
func (w *redactedWebSocket) readPayload(prefix []byte, size uint64) ([]byte, error) {
	payload := make([]byte, len(prefix)+int(size))
	_, err := io.ReadFull(w.from, payload[copy(payload, prefix):])
	return payload, err
}

// readFrameHeader returns a frame's first byte, and the size of its payload.
func readFrameHeader(r io.Reader) (first byte, size uint64, err error) {
	var header [2]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, 0, err
	}
	first, size = header[0], uint64(header[1])
	switch {
	case first&frameReserved != 0, size&frameMasked != 0, first&frameControl != 0 && size > maxShortPayload:
		err = errBadFrame
	case size == length16:
		var size16 uint16
		err = binary.Read(r, binary.BigEndian, &size16)
		size = uint64(size16)
	case size == length64:
		err = binary.Read(r, binary.BigEndian, &size)
	}
	return first, size, err
}

func writeFrame(to *bytes.Buffer, first byte, payload []byte) {
	switch size := len(payload); {
	case size <= maxShortPayload:
		to.Write([]byte{first, byte(size)})
	case size <= math.MaxUint16:
		to.Write(binary.BigEndian.AppendUint16([]byte{first, length16}, uint16(size)))
	default:
		to.Write(binary.BigEndian.AppendUint64([]byte{first, length64}, uint64(size)))
	}
	to.Write(payload)
}
