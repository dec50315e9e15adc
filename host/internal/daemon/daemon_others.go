//go:build !linux

package daemon

import (
	"context"
	"log/slog"

	"github.com/waxvm/waxvm/host"
)

// Connect fails as host.Open does, since a daemon needs Linux.
func Connect(context.Context, *slog.Logger) (*host.Host, error) { return host.Open(host.Config{}) }

// Find fails as host.Open does.
func Find(context.Context) (*host.Host, error) { return host.Open(host.Config{}) }

// Serve fails as host.Open does.
func Serve(_ context.Context, config host.Config, _ Options) error {
	_, err := host.Open(config)
	return err
}

// ServeOnDemand fails as host.Open does.
func ServeOnDemand(ctx context.Context, config host.Config) error {
	return Serve(ctx, config, Options{})
}

// IsNode reports false.
func IsNode() bool { return false }
