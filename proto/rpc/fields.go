package rpc

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// Timestamp converts a time that is optional. The zero time becomes an unset field.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// Time is the inverse of [Timestamp].
func Time(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// Bytes converts texts to a repeated field of bytes. The API uses those for texts that need not be UTF-8.
func Bytes(texts []string) (field [][]byte) {
	for _, text := range texts {
		field = append(field, []byte(text))
	}
	return field
}

// Strings is the inverse of [Bytes].
func Strings(field [][]byte) (texts []string) {
	for _, text := range field {
		texts = append(texts, string(text))
	}
	return texts
}
