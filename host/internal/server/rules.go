//go:build linux

package server

import (
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A rule admits one RPC method, and says how to treat it.
type rule struct {
	// session returns the name of the session that a request is about, given the request's first message.
	// It is nil for a method that is about the whole host, and for a method that goes to a guest.
	session func(request any) string

	// toGuest marks a method that is forwarded to a guest. Its metadata names the session.
	toGuest bool
	// passive marks a stream that keeps its session awake only by its traffic, and not merely by being open.
	passive bool
	// continuation marks a method that only acts on work that has begun, so a draining host accepts it.
	continuation bool

	// holdsDrain marks a method that creates or copies something. A draining host still accepts it, and the drain waits for it.
	holdsDrain bool
}

// rules is the allow-list of RPC methods. A guest also serves MachineService and EgressService, which are
// deliberately missing: only the host may call those.
var rules = map[string]rule{
	pb.SessionService_CreateSession_FullMethodName:             {session: nameField, holdsDrain: true},
	pb.SessionService_CreateSessionFromSnapshot_FullMethodName: {session: nameField, holdsDrain: true},
	pb.SessionService_GetSession_FullMethodName:                {session: nameField},
	pb.SessionService_UpdateSession_FullMethodName:             {session: nameField},
	pb.SessionService_WakeSession_FullMethodName:               {session: nameField},
	pb.SessionService_SleepSession_FullMethodName:              {session: nameField},
	pb.SessionService_PauseSession_FullMethodName:              {session: nameField},
	pb.SessionService_ForkSession_FullMethodName:               {session: nameField, holdsDrain: true},
	pb.SessionService_RemoveSession_FullMethodName:             {session: nameField},
	pb.SessionService_GetLogs_FullMethodName:                   {session: nameField},
	pb.SessionService_FollowActivity_FullMethodName:            {session: nameField},
	pb.SessionService_LogActivity_FullMethodName:               {session: nameField},
	pb.SessionService_SetSecret_FullMethodName:                 {session: sessionField},
	pb.SessionService_CreateSnapshot_FullMethodName:            {session: sessionField, holdsDrain: true},
	pb.MoveService_Export_FullMethodName:                       {session: nameField, holdsDrain: true},
	pb.MoveService_Import_FullMethodName:                       {session: nameField, holdsDrain: true},

	pb.SessionService_ListSessions_FullMethodName:   {},
	pb.SessionService_GetSnapshot_FullMethodName:    {},
	pb.SessionService_ListSnapshots_FullMethodName:  {},
	pb.SessionService_RemoveSnapshot_FullMethodName: {},
	pb.SessionService_WatchEvents_FullMethodName:    {},
	pb.SessionService_GetLoad_FullMethodName:        {},
	pb.SessionService_Drain_FullMethodName:          {},
	pb.ImageService_ListImages_FullMethodName:       {},
	pb.ImageService_AddImage_FullMethodName:         {holdsDrain: true},
	pb.ImageService_RemoveImage_FullMethodName:      {},
	grpc_health_v1.Health_Check_FullMethodName:      {},
	grpc_health_v1.Health_List_FullMethodName:       {},
	grpc_health_v1.Health_Watch_FullMethodName:      {},

	pb.CallService_Run_FullMethodName:       {toGuest: true},
	pb.CallService_Follow_FullMethodName:    {toGuest: true, passive: true},
	pb.CallService_Signal_FullMethodName:    {toGuest: true, continuation: true},
	pb.CallService_Interrupt_FullMethodName: {toGuest: true, continuation: true},
	pb.CallService_ListCalls_FullMethodName: {toGuest: true},
	pb.FileService_Stat_FullMethodName:      {toGuest: true},
	pb.FileService_ReadLink_FullMethodName:  {toGuest: true},
	pb.FileService_List_FullMethodName:      {toGuest: true},
	pb.FileService_Read_FullMethodName:      {toGuest: true},
	pb.FileService_Write_FullMethodName:     {toGuest: true},
	pb.FileService_Change_FullMethodName:    {toGuest: true},
	pb.PortService_Dial_FullMethodName:      {toGuest: true, passive: true},
}

// These say which field of a request names its session. Where a request has both, its name field names something else.

func nameField(request any) string    { return request.(interface{ GetName() string }).GetName() }
func sessionField(request any) string { return request.(interface{ GetSession() string }).GetSession() }

// ruleFor returns a method's rule, or the error with which to refuse the method.
func ruleFor(method string) (rule, error) {
	if r, ok := rules[method]; ok {
		return r, nil
	}
	service := strings.TrimPrefix(path.Dir(method), "/")
	if service == pb.MachineService_ServiceDesc.ServiceName || service == pb.EgressService_ServiceDesc.ServiceName {
		return rule{}, errkind.Permission.Errorf("only the host may call %.200s; use SessionService", method)
	}
	return rule{}, status.Errorf(codes.Unimplemented, "unknown method %.200q; the daemon may be older than its client", method)
}
