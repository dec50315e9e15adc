// Package socket dials and listens on Unix sockets. On Linux, their paths may exceed the 107 bytes that an address can hold.
package socket
