package egress

import (
	"context"
	"errors"
	"net"
)

// lookUpWith sets the lookup functions that are nil. The final dot keeps the resolver from trying the host's search
// domains, which would make names that no rule allows.
func (c *Config) lookUpWith(resolver *net.Resolver) {
	if c.LookupSRV == nil {
		c.LookupSRV = func(ctx context.Context, name string) ([]*net.SRV, error) {
			_, records, err := resolver.LookupSRV(ctx, "", "", name+".")
			return records, err
		}
	}
	if c.LookupTXT == nil {
		c.LookupTXT = func(ctx context.Context, name string) ([]string, error) { return resolver.LookupTXT(ctx, name+".") }
	}
}

func (g *gateway) LookupSRV(ctx context.Context, name string) ([]*net.SRV, error) {
	return lookUpRecords(ctx, g.config.LookupSRV, name)
}

func (g *gateway) LookupTXT(ctx context.Context, name string) ([]string, error) {
	return lookUpRecords(ctx, g.config.LookupTXT, name)
}

func lookUpRecords[T any](ctx context.Context, hook func(context.Context, string) ([]T, error), name string) ([]T, error) {
	if hook == nil {
		return nil, nil
	}
	records, err := hook(ctx, name)
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return nil, nil
	} else if err != nil {
		return nil, errors.New(explain("the host's resolver failed", err).reason)
	}
	return records, nil
}
