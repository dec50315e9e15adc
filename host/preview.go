package host

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/waxvm/waxvm/host/internal/previewproxy"
	"github.com/waxvm/waxvm/host/internal/previewurl"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/rpc"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// PreviewOptions say who may visit a preview. The zero value asks for a token that works for a day.
type PreviewOptions struct {
	// Lifetime is how long the token works, up to 30 days. A token never outlasts the key that made it.
	Lifetime time.Duration
	// Public lets in anyone who knows the address, until [Session.RevokePreview]. A key needs [Limits.PublicPreviews] for it.
	Public bool
	// AllPorts opens the session's other ports too: publicly, or to the same token. [Session.RevokePreview] of any port ends that.
	AllPorts bool
	// Except has up to 16 ports that AllPorts leaves out.
	Except []uint16
	// BaseURL is where a [Host.PreviewHandler] is served. If empty, it is the host's [Config.PreviewURL].
	BaseURL string
}

// A Preview is an HTTP address for a port of a session.
type Preview struct {
	URL string // includes the token, unless the preview is public
	// Token also works in the request header Waxvm-Preview-Token. It is empty for a public preview.
	Token   string
	Expires time.Time // zero for a public preview
}

// Preview returns an address for an HTTP server in the session, and doesn't wake the session. A request to that address does.
// Each port of each session has a host name of its own, which never changes. Up to 64 of a session's ports can have previews.
func (s *Session) Preview(ctx context.Context, port uint16, options PreviewOptions) (Preview, error) {
	var except []uint32
	for _, port := range options.Except {
		except = append(except, uint32(port))
	}
	response, err := retry.Do(ctx, pb.NewPreviewServiceClient(s.host.conn).CreatePreview, &pb.CreatePreviewRequest{
		Session: s.name, Port: uint32(port), AllPorts: options.AllPorts, ExceptPorts: except, Public: options.Public,
		Lifetime: durationpb.New(options.Lifetime), BaseUrl: options.BaseURL,
	})
	preview := Preview{URL: response.GetUrl(), Token: response.GetToken(), Expires: rpc.Time(response.GetExpires())}
	return preview, fail("preview", s.name, err)
}

// RevokePreview ends all access to a port's preview: it is no longer public, its tokens stop working, and its connections close.
func (s *Session) RevokePreview(ctx context.Context, port uint16) error {
	_, err := retry.Do(ctx, pb.NewPreviewServiceClient(s.host.conn).RemovePreview, &pb.RemovePreviewRequest{Session: s.name, Port: uint32(port)})
	return fail("revoke a preview of", s.name, err)
}

// PreviewHandler returns a handler that serves previews, with their WebSockets and event streams. It serves those
// of every project, unless h has a key or is from [Host.InProject].
//
// Browsers reach the handler at baseURL, which is SCHEME://DOMAIN[:PORT]. Send it the requests for all the names directly below
// DOMAIN. Guests write the pages there, so the domain must not share its cookies with any site of yours.
func (h *Host) PreviewHandler(baseURL string) (http.Handler, error) {
	base, err := previewurl.ParseBase(baseURL)
	if err != nil {
		return nil, fail("serve previews", "", err)
	}
	return previewproxy.New(h.conn, base), nil
}
