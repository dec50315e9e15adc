// Package wire reads and writes the two encodings of E2B's API: plain JSON, and the Connect protocol with JSON messages.
package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"syscall"

	"github.com/waxvm/waxvm/host"
)

// An Error is a failure with its HTTP status. It is also the body of a response that reports one.
type Error struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error].
func Errorf(status int, format string, args ...any) error {
	return &Error{status, fmt.Sprintf(format, args...)}
}

// Unsupported returns the error for something that E2B does and waxvm doesn't.
func Unsupported(what string) error {
	return Errorf(http.StatusBadRequest, "waxvm does not support %s; its manual lists what it does, under E2B", what)
}

// statuses gives an error the status of the first row that it matches.
var statuses = []struct {
	status int
	errors []error
}{
	{http.StatusUnauthorized, []error{host.ErrUnauthenticated, host.ErrUnknownUser}},
	{http.StatusNotFound, []error{fs.ErrNotExist}},
	{http.StatusConflict, []error{fs.ErrExist, host.ErrIDConflict, host.ErrLocked, host.ErrInterrupted}},
	{http.StatusForbidden, []error{fs.ErrPermission, syscall.EROFS}},
	{http.StatusBadRequest, []error{fs.ErrInvalid, syscall.EINVAL, syscall.EISDIR, syscall.ENOTDIR, syscall.ENAMETOOLONG, syscall.ELOOP}},
	{http.StatusInsufficientStorage, []error{host.ErrLowDisk, syscall.ENOSPC}},
	{http.StatusTooManyRequests, []error{host.ErrExhausted, host.ErrNoCapacity}},
	{http.StatusServiceUnavailable, []error{host.ErrDraining, host.ErrClosed, host.ErrUnreachable}},
	{http.StatusGatewayTimeout, []error{context.DeadlineExceeded}},
}

// ErrorOf gives any error a status.
func ErrorOf(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	for _, row := range statuses {
		for _, kind := range row.errors {
			if errors.Is(err, kind) {
				return &Error{row.status, err.Error()}
			}
		}
	}
	return &Error{http.StatusInternalServerError, err.Error()}
}

// WriteError answers a request with an error, in plain JSON.
func WriteError(w http.ResponseWriter, err error) {
	e := ErrorOf(err)
	w.Header().Set("Cache-Control", "no-store")
	Write(w, e.Status, e)
}

// Write answers a request with a value, in plain JSON.
func Write(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}

// ReadBody returns a request's body, unless that is over a limit in bytes.
func ReadBody(r *http.Request, limit int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(limit)+1))
	switch {
	case err != nil:
		return nil, Errorf(http.StatusBadRequest, "the request was cut short: %v", err)
	case len(body) > limit:
		return nil, errTooLarge(limit)
	}
	return body, nil
}

func errTooLarge(limit int) error {
	return Errorf(http.StatusBadRequest, "this request can have up to %d MiB of JSON; put large data in a file, or send it in pieces", limit>>20)
}

// Decode reads JSON into a struct. It refuses a field that the struct lacks, so that no option is ever ignored.
// Empty text is an empty object.
func Decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return Unsupported(fmt.Sprintf("this request (%.300s)", err.Error()))
	}
	return nil
}

// DecodeOptions is Decode, except that a field that the struct lacks may be null, [] or {}.
// The SDKs send such values for options that their caller has not used.
func DecodeOptions(text []byte, into any) error {
	var object map[string]any
	if err := Decode(text, &object); err != nil {
		return err
	}
	dropEmpty(object)
	text, _ = json.Marshal(object) // it has just been JSON
	return Decode(text, into)
}

func dropEmpty(object map[string]any) {
	for name, value := range object {
		inner, isObject := value.(map[string]any)
		list, isList := value.([]any)
		if value == nil || isObject && len(inner) == 0 || isList && len(list) == 0 {
			delete(object, name)
		}
		dropEmpty(inner)
	}
}
