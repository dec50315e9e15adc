package flagtype

import (
	"errors"
	"strconv"
)

// Port is a TCP port.
type Port uint16

// Type implements pflag.Value.
func (p *Port) Type() string { return "port" }

// String implements pflag.Value.
func (p *Port) String() string { return strconv.Itoa(int(*p)) }

// Set implements pflag.Value.
func (p *Port) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || n == 0 {
		return errors.New("write a port from 1 to 65535")
	}
	*p = Port(n)
	return nil
}
