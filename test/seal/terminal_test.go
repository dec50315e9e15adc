//go:build linux

package seal

import (
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// checkInitIgnoresTenantPts replaces /dev/pts with a link. The init opens and chowns terminals as the real root,
// so it must not follow that link. In the init's own view the link leads nowhere, so following it would fail.
// The session must be the shared host's.
func checkInitIgnoresTenantPts(t *testing.T, s *host.Session) {
	ctx := metadata.AppendToOutgoingContext(rig.Context(t), protocol.SessionHeader, s.Name())
	conn := rig.DialGRPC(t, rig.SharedSocket(t))

	rig.WantOutput(t, s, `set -e; mkdir /pts; mount --bind /dev/pts /pts; cd /dev; umount -l /dev
mv pts old; ln -s /pts pts; rm -rf /dev/pts; ln -s /pts /dev/pts`, "")

	call, err := pb.NewCallServiceClient(conn).Run(ctx)
	rig.Must(t, err)
	command := &pb.Command{Args: [][]byte{[]byte("test"), []byte("-t"), []byte("0")}, Terminal: &pb.TerminalSize{Rows: 24, Columns: 80}}
	err = call.Send(&pb.RunRequest{Request: &pb.RunRequest_Start{Start: &pb.Start{Token: []byte("sixteen bytes..."), Command: command}}})
	var response *pb.RunResponse
	for err == nil && response.GetResult() == nil {
		response, err = call.Recv()
	}
	if r := response.GetResult(); r.GetOutcome() != pb.Outcome_OUTCOME_EXITED || r.GetExitCode() != 0 {
		t.Errorf("a call on a terminal: %v, %v", r, err)
	}
}
