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

// These paths are relative to the shared directory.
const (
	secretsDir     = "/secrets"
	authorityFile  = "/ca.crt"
	trustStoreFile = "/ca.jks"
)

// Configure implements EgressService.
func (s *Server) Configure(ctx context.Context, request *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	egress := cmp.Or(request.GetEgress(), new(pb.Egress))
	if proto.Equal(egress, s.applied) {
		return &pb.ConfigureResponse{}, nil
	}
	rules := policy(egress.GetRules())
	s.applied = nil // if this fails halfway, the next policy must not be skipped as unchanged
	pins := s.setRules(rules)
	trustEnv, trustErr := s.shareCA(egress.GetAuthority())
	tokenEnv, tokenErr := shareTokens(egress.GetTokens())
	if err := errors.Join(s.listen(rules), trustErr, tokenErr); err != nil {
		return nil, err
	}
	s.namespaces.SetTokens(egress.GetTokens())
	s.namespaces.SetEnv(append(trustEnv, tokenEnv...))
	// A failure here is only logged. The tenant may have filled its disk or broken these files, and the
	// session must still boot.
	limited, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if err := s.namespaces.PinAndTrust(limited, pins, string(egress.GetAuthority())); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		slog.Warn("can't update the tenant's hosts file and trust store", "error", err)
	}
	s.applied = egress
	return &pb.ConfigureResponse{}, nil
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

// shareCA puts the gateway's CA certificate in the shared directory. It returns the variables that make
// programs trust that CA, for the programs that don't read the system's trust store.
func (s *Server) shareCA(authority []byte) ([]string, error) {
	if len(authority) == 0 {
		return nil, nil
	}
	trustStore, err := javaKeyStore(authority)
	if err != nil {
		return nil, err
	}
	javaOptions := s.namespaces.ImageVariable("JAVA_TOOL_OPTIONS") + " -Djavax.net.ssl.trustStore=" + wire.Shared + trustStoreFile
	return []string{
		"SSL_CERT_FILE=" + wire.TrustBundle,
		"REQUESTS_CA_BUNDLE=" + wire.TrustBundle, // pip, too
		"NODE_EXTRA_CA_CERTS=" + wire.Shared + authorityFile,
		"JAVA_TOOL_OPTIONS=" + strings.TrimSpace(javaOptions),
	}, errors.Join(share(authorityFile, authority, 0o444, 0), share(trustStoreFile, trustStore, 0o444, 0))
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
