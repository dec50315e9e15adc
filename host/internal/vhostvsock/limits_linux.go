package vhostvsock

import "time"

const (
	// maxConns limits the host's sockets, in all states. A further socket is closed at once.
	maxConns = 1023

	// maxConnectLine includes the newline.
	maxConnectLine = 32

	// window is how much a connection holds for a host that is not reading.
	// A guest that sends more is reset.
	window = 2 << 20

	// maxPayload is the most data in one packet. It is also the most that a
	// connection sends to the guest before the next connection is served.
	maxPayload = 64 << 10

	// maxResets is how many resets may wait for receive buffers. Further ones
	// are dropped, and the guest's own timeouts end those connections.
	maxResets = 1024

	// maxRingSize and maxChain count descriptors.
	maxRingSize = 1024
	maxChain    = 64

	// maxRegions is the vhost-user protocol's limit on a memory table.
	maxRegions = 8

	// maxMessage bounds the body of a vhost-user message.
	maxMessage = 512

	// drainTimeout is how long slow readers get to take the guest's last bytes
	// once QEMU has gone.
	drainTimeout = time.Second
)
