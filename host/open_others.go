//go:build !linux

package host

import (
	"errors"
	"fmt"
	"runtime"
)

type fleet = any

func startLocalServer(Config) (localServer, error) {
	return nil, fmt.Errorf("waxvm runs its VMs on Linux, and this is %s; to use a host on the network, set WAXVM_HOST: %w", runtime.GOOS, errors.ErrUnsupported)
}

func openImageStore(string) (imageStore, error) {
	return nil, fmt.Errorf("waxvm keeps its images on Linux, and this is %s; to use a host on the network, set WAXVM_HOST: %w", runtime.GOOS, errors.ErrUnsupported)
}
