//go:build linux

package egress

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/guest/internal/wire"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// secretsDir is relative to the shared directory.
const secretsDir = "/secrets"

// Configure implements EgressService.
func (s *Server) Configure(ctx context.Context, request *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	egress := cmp.Or(request.GetEgress(), new(pb.Egress))
	if proto.Equal(egress, s.applied) {
		return &pb.ConfigureResponse{}, nil
	}
	return &pb.ConfigureResponse{}, s.apply(ctx, egress)
}

// Renew applies the policy again, after the tenant's root has been mounted with other files.
func (s *Server) Renew(ctx context.Context) error {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	s.java.renew()
	if proto.Size(s.applied) == 0 {
		return nil
	}
	return s.apply(ctx, s.applied)
}

func (s *Server) apply(ctx context.Context, egress *pb.Egress) error {
	rules := policy(egress.GetRules())
	s.applied = nil // if this fails halfway, the next policy must not be skipped as unchanged
	pins := s.setRules(rules)
	env, tokenErr := shareTokens(egress.GetTokens())
	if err := errors.Join(s.listen(rules), ShareCA(egress), tokenErr); err != nil {
		return err
	}
	s.namespaces.SetTokens(egress.GetTokens())
	if authority := string(egress.GetAuthority()); authority != "" {
		env = append(wire.TrustVariables(wire.Shared+wire.AuthorityFile), env...)
		s.java.watch(s.namespaces, authority)
	}
	s.namespaces.SetEnv(env)
	// A failure here is only logged. The tenant may have filled its disk or broken these files, and the
	// session must still boot.
	limited, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if err := s.namespaces.PinAndTrust(limited, pins, string(egress.GetAuthority())); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		slog.Warn("can't update the tenant's hosts file and trust store", "error", err)
	}
	s.applied = egress
	return nil
}

// setRules replaces the rules. It returns a line of /etc/hosts for each rule that has no wildcard.
func (s *Server) setRules(rules policy) (pins []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = rules
	for _, rule := range rules {
		if strings.HasPrefix(rule.GetPattern(), "*") {
			continue
		}
		if address, ok := s.names.address(rule.GetPattern()); ok {
			pins = append(pins, address.String()+" "+rule.GetPattern())
		}
	}
	slices.Sort(pins)
	return slices.Compact(pins)
}

// ShareCA puts the gateway's CA certificate in the shared directory, if a policy has one. A boot calls it before
// the image's init starts, so that its first services trust the CA.
func ShareCA(egress *pb.Egress) error {
	if len(egress.GetAuthority()) == 0 {
		return nil
	}
	return share(wire.AuthorityFile, egress.GetAuthority(), 0o444, 0)
}

// shareTokens puts each token in a file that only the tenant's root can read, and removes the files of
// other tokens. It returns the variables that hold tokens.
func shareTokens(tokens []*pb.Token) (env []string, err error) {
	old, _ := os.ReadDir(wire.StagedShared + secretsDir)
	for _, entry := range old {
		if !slices.ContainsFunc(tokens, func(t *pb.Token) bool { return t.GetName() == entry.Name() }) {
			err = errors.Join(err, os.Remove(path.Join(wire.StagedShared, secretsDir, entry.Name())))
		}
	}
	for _, token := range tokens {
		err = errors.Join(err, share(path.Join(secretsDir, path.Base(token.GetName())), []byte(token.GetValue()), 0o400, wire.RootID))
		if !token.GetNoEnv() {
			env = append(env, token.GetName()+"="+token.GetValue())
		}
	}
	return env, err
}

// share atomically replaces a file in the shared directory. The paths there are safe to follow, since only
// the init can write to its directories.
func share(name string, data []byte, mode os.FileMode, owner int) error {
	file, scratch := wire.StagedShared+name, wire.StagedShared+"/.new"
	if err := cmp.Or(os.MkdirAll(path.Dir(file), 0o755), os.WriteFile(scratch, data, mode), os.Chown(scratch, owner, owner)); err != nil {
		_ = os.Remove(scratch) // otherwise the next file would inherit its mode
		return err
	}
	return os.Rename(scratch, file)
}
