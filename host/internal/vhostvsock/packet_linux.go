package vhostvsock

const (
	hostCID  = 2
	guestCID = 3

	headerSize = 44
	typeStream = 1

	shutdownReceive = 1
	shutdownSend    = 2
	shutdownBoth    = shutdownReceive | shutdownSend
)

// An op is what a packet does.
type op uint16

const (
	opRequest op = iota + 1
	opResponse
	opReset
	opShutdown
	opData
	opCreditUpdate
	opCreditRequest
)

// A header starts every virtio-vsock packet.
type header struct {
	srcCID, dstCID   uint64
	srcPort, dstPort uint32
	size             uint32 // of the payload
	socketType       uint16
	op               op
	flags            uint32
	window           uint32 // the size of the sender's buffer for this connection
	consumed         uint32 // how many bytes the sender has consumed from that buffer in all
}

// An address names a connection.
type address struct{ hostPort, guestPort uint32 }

// header starts a packet to the guest.
func (a address) header(op op) header {
	return header{
		srcCID: hostCID, srcPort: a.hostPort,
		dstCID: guestCID, dstPort: a.guestPort,
		socketType: typeStream, op: op,
	}
}

// readHeader copies a header out of a buffer that is large enough.
func readHeader(b buffer) header {
	var p [headerSize]byte
	b.copyTo(p[:], 0)
	return header{
		srcCID:     le.Uint64(p[0:]),
		dstCID:     le.Uint64(p[8:]),
		srcPort:    le.Uint32(p[16:]),
		dstPort:    le.Uint32(p[20:]),
		size:       le.Uint32(p[24:]),
		socketType: le.Uint16(p[28:]),
		op:         op(le.Uint16(p[30:])),
		flags:      le.Uint32(p[32:]),
		window:     le.Uint32(p[36:]),
		consumed:   le.Uint32(p[40:]),
	}
}

func (h header) writeTo(b buffer) {
	var p [headerSize]byte
	le.PutUint64(p[0:], h.srcCID)
	le.PutUint64(p[8:], h.dstCID)
	le.PutUint32(p[16:], h.srcPort)
	le.PutUint32(p[20:], h.dstPort)
	le.PutUint32(p[24:], h.size)
	le.PutUint16(p[28:], h.socketType)
	le.PutUint16(p[30:], uint16(h.op))
	le.PutUint32(p[32:], h.flags)
	le.PutUint32(p[36:], h.window)
	le.PutUint32(p[40:], h.consumed)
	b.copyFrom(p[:])
}
