//go:build linux

// Waxvm-tenant is the operator's program inside the tenant's namespaces. Only waxvm-init starts it. It is
// separate from the init, and small, because a boot and each file operation wait for it to start.
package main

import (
	"os"
	"runtime"

	"github.com/waxvm/waxvm/guest/internal/tenant"
)

// Namespaces, capabilities and user IDs belong to a thread, so main stays on one thread.
func init() { runtime.LockOSThread() }

func main() { os.Exit(tenant.Main(os.Args)) }
