package wire

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/waxvm/waxvm/host"
)

// In the Connect protocol, a unary RPC is a POST with JSON each way. In a streaming RPC, each message is in a frame:
// a byte of flags, the message's length in four bytes, and the message. The server's last frame has any error.

const (
	unaryType  = "application/json"
	streamType = "application/connect+json"

	// MaxMessage is the limit of a message from a client, in bytes.
	MaxMessage = 16 << 20

	frameHeaderSize = 5
	endOfStream     = 2 // a flag
)

// codes has Connect's name for each status. Any other is "internal".
var codes = map[int]string{
	http.StatusBadRequest:          "invalid_argument",
	http.StatusUnauthorized:        "unauthenticated",
	http.StatusForbidden:           "permission_denied",
	http.StatusNotFound:            "not_found",
	http.StatusConflict:            "already_exists",
	http.StatusTooManyRequests:     "resource_exhausted",
	http.StatusBadGateway:          "unavailable",
	http.StatusServiceUnavailable:  "unavailable",
	http.StatusGatewayTimeout:      "deadline_exceeded",
	http.StatusInsufficientStorage: "failed_precondition",
}

type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func rpcErrorOf(err error) *rpcError {
	e := ErrorOf(err)
	if errors.Is(err, host.ErrInterrupted) || errors.Is(err, host.ErrLocked) { // a client can take already_exists for success
		return &rpcError{"aborted", e.Message}
	}
	return &rpcError{cmp.Or(codes[e.Status], "internal"), e.Message}
}

// Timeout returns how long the client of an RPC will wait, or zero for no limit.
func Timeout(r *http.Request) time.Duration {
	milliseconds, _ := strconv.ParseUint(r.Header.Get("Connect-Timeout-Ms"), 10, 40) // one that is too large becomes the largest
	return time.Duration(milliseconds) * time.Millisecond
}

func checkType(r *http.Request, want string) error {
	if got, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); got != want {
		return Unsupported("this RPC in any encoding but " + want)
	}
	return nil
}

// ReadUnary reads the request of a unary RPC.
func ReadUnary(r *http.Request, into any) error {
	body, err := ReadBody(r, MaxMessage)
	if err = cmp.Or(checkType(r, unaryType), err); err != nil {
		return err
	}
	return Decode(body, into)
}

// WriteUnary answers a unary RPC, with the error if there is one.
func WriteUnary(w http.ResponseWriter, response any, err error) {
	if err != nil {
		Write(w, ErrorOf(err).Status, rpcErrorOf(err))
	} else {
		Write(w, http.StatusOK, response)
	}
}

// A Stream is the server's side of a streaming RPC. Send is safe for concurrent use.
type Stream struct {
	request *http.Request

	mu     sync.Mutex
	w      http.ResponseWriter
	pinger *time.Timer // nil until KeepAlive
	ended  bool
}

// NewStream begins to answer a streaming RPC. The caller must call End.
func NewStream(w http.ResponseWriter, r *http.Request) *Stream {
	w.Header().Set("Content-Type", streamType)
	return &Stream{request: r, w: w}
}

// Receive reads the client's next message. After the last one, it returns [io.EOF].
func (s *Stream) Receive(into any) error {
	if err := checkType(s.request, streamType); err != nil {
		return err
	}
	message, err := readFrame(s.request.Body)
	if err != nil {
		return err
	}
	return Decode(message, into)
}

// ReceiveOnly reads the client's one message. It also reads to the end of the request, since net/http notices
// only from then on that the client has gone.
func (s *Stream) ReceiveOnly(into any) error {
	if err := s.Receive(into); errors.Is(err, io.EOF) {
		return Errorf(http.StatusBadRequest, "the request has no message")
	} else if err != nil {
		return err
	}
	if _, err := readFrame(s.request.Body); !errors.Is(err, io.EOF) {
		return Errorf(http.StatusBadRequest, "the request must end after its one message")
	}
	return nil
}

func readFrame(r io.Reader) ([]byte, error) {
	errCut := Errorf(http.StatusBadRequest, "the request ends within a message")
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); errors.Is(err, io.EOF) {
		return nil, io.EOF
	} else if err != nil {
		return nil, errCut
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	switch {
	case header[0] != 0:
		return nil, Unsupported("compressed messages")
	case size > MaxMessage:
		return nil, errTooLarge(MaxMessage)
	}
	message, _ := io.ReadAll(io.LimitReader(r, size)) // it grows with what arrives, and not with what the header claims
	if int64(len(message)) < size {
		return nil, errCut
	}
	return message, nil
}

// Send sends a message at once.
func (s *Stream) Send(message any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return net.ErrClosed
	}
	if err := s.writeFrame(0, message); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}

func (s *Stream) writeFrame(flags byte, message any) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = s.w.Write(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(text))))
	}
	if err == nil {
		_, err = s.w.Write(text)
	}
	return err
}

// KeepAlive sends a message again and again until End, as often as the client has asked, so that no proxy closes a quiet stream.
func (s *Stream) KeepAlive(message any) {
	const defaultSeconds = 50
	seconds, _ := strconv.ParseUint(s.request.Header.Get("Keepalive-Ping-Interval"), 10, 16)
	interval := time.Duration(cmp.Or(seconds, defaultSeconds)) * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pinger = time.AfterFunc(interval, func() {
		if s.Send(message) == nil {
			s.pinger.Reset(interval)
		}
	})
}

// End ends the RPC, with the error if there is one.
func (s *Stream) End(err error) {
	var last struct {
		Error *rpcError `json:"error,omitempty"`
	}
	if err != nil {
		last.Error = rpcErrorOf(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	if s.pinger != nil {
		s.pinger.Stop()
	}
	_ = s.writeFrame(endOfStream, last) // it fails only if the client has gone
}
