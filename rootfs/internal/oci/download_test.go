package oci

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
)

func TestStallIsNotReportedAsCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := startDownload(t.Context(), 1, func(ctx context.Context) (io.ReadCloser, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		if !errors.Is(err, errStalled) || errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}
