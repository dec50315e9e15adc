package egress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/waxvm/waxvm/host/internal/authority"
	"github.com/waxvm/waxvm/host/internal/outbound"
)

const (
	authorityFile = "authority.pem"
	maxLeaves     = 1024
)

// An issuer is the CA that guests trust, and the certificates that it has issued.
type issuer struct {
	*authority.Authority
	dir string

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func openIssuer(dir string) (*issuer, error) {
	ca, err := authority.Open(filepath.Join(dir, authorityFile), outbound.AuthorityName)
	if errors.Is(err, authority.ErrDamaged) {
		return nil, fmt.Errorf("the gateway's CA in %w; restore the file, or remove it to get a new CA, which each session trusts from its next cold boot", err)
	} else if err != nil {
		return nil, fmt.Errorf("open the gateway's CA: %w", err)
	}
	return &issuer{Authority: ca, dir: dir, leaves: map[string]*tls.Certificate{}}, nil
}

// leaf returns a certificate for a name.
func (a *issuer) leaf(name string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[name]; authority.IsFresh(leaf) {
		return leaf, nil
	}
	leaf, err := a.Issue(name)
	if err != nil {
		return nil, err
	}
	for victim := range a.leaves { // evicts at random, since issuing a certificate again is cheap
		if len(a.leaves) < maxLeaves {
			break
		}
		delete(a.leaves, victim)
	}
	a.leaves[name] = leaf
	return leaf, nil
}
