//go:build linux

package server

import (
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// A rule admits one RPC method, and says how to treat it.
type rule struct {
	// who is the least of the roles that may call the method.
	who role
	// change marks a method that is logged: it changes something, or takes a whole session out.
	change bool

	// session returns the name of the session that a request is about, given the request's first message.
	// It is nil for a method that is about the whole host, and for a method that goes to a guest.
	session func(request any) string

	// needs is what the method asks of the node that has its session, in a fleet. For a method that goes to a guest, the metadata decides.
	needs Need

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
	pb.SessionService_GetSession_FullMethodName:     {who: sessionKey, session: nameField, needs: PrefersOwner},
	pb.SessionService_WakeSession_FullMethodName:    {who: sessionKey, session: nameField, needs: NeedsMemory},
	pb.SessionService_SleepSession_FullMethodName:   {who: sessionKey, session: nameField, change: true},
	pb.SessionService_PauseSession_FullMethodName:   {who: sessionKey, session: nameField, change: true},
	pb.SessionService_GetLogs_FullMethodName:        {who: sessionKey, session: nameField, needs: PrefersOwner},
	pb.SessionService_FollowActivity_FullMethodName: {who: sessionKey, session: nameField},
	pb.SessionService_LogActivity_FullMethodName:    {who: sessionKey, session: nameField, change: true},
	pb.MoveService_Export_FullMethodName:            {who: sessionKey, session: nameField, change: true, holdsDrain: true},
	pb.PreviewService_CreatePreview_FullMethodName:  {who: sessionKey, session: sessionField, change: true},
	pb.PreviewService_RemovePreview_FullMethodName:  {who: sessionKey, session: sessionField, change: true},
	pb.PreviewService_VisitPreview_FullMethodName:   {who: sessionKey, needs: NeedsMemory},
	pb.SessionService_ListSessions_FullMethodName:   {who: sessionKey},
	pb.ProjectService_GetCaller_FullMethodName:      {who: sessionKey},

	pb.CallService_Run_FullMethodName:        {who: sessionKey, toGuest: true, change: true},
	pb.CallService_Follow_FullMethodName:     {who: sessionKey, toGuest: true, passive: true},
	pb.CallService_Signal_FullMethodName:     {who: sessionKey, toGuest: true, change: true, continuation: true},
	pb.CallService_Interrupt_FullMethodName:  {who: sessionKey, toGuest: true, change: true, continuation: true},
	pb.CallService_ListCalls_FullMethodName:  {who: sessionKey, toGuest: true},
	pb.CallService_SendInput_FullMethodName:  {who: sessionKey, toGuest: true, continuation: true},
	pb.CallService_Resize_FullMethodName:     {who: sessionKey, toGuest: true, continuation: true},
	pb.FileService_WatchDir_FullMethodName:   {who: sessionKey, toGuest: true, passive: true},
	pb.FileService_StatFS_FullMethodName:     {who: sessionKey, toGuest: true},
	pb.FileService_LookupUser_FullMethodName: {who: sessionKey, toGuest: true},
	pb.FileService_Stat_FullMethodName:       {who: sessionKey, toGuest: true},
	pb.FileService_ReadLink_FullMethodName:   {who: sessionKey, toGuest: true},
	pb.FileService_List_FullMethodName:       {who: sessionKey, toGuest: true},
	pb.FileService_Read_FullMethodName:       {who: sessionKey, toGuest: true},
	pb.FileService_Write_FullMethodName:      {who: sessionKey, toGuest: true, change: true},
	pb.FileService_Change_FullMethodName:     {who: sessionKey, toGuest: true, change: true},
	pb.FileService_ReadBatch_FullMethodName:  {who: sessionKey, toGuest: true},
	pb.FileService_WriteBatch_FullMethodName: {who: sessionKey, toGuest: true, change: true},
	pb.PortService_Dial_FullMethodName:       {who: sessionKey, toGuest: true, change: true, passive: true},

	pb.CheckpointService_Diff_FullMethodName: {who: sessionKey, toGuest: true},
	pb.CheckpointService_Undo_FullMethodName: {who: sessionKey, toGuest: true, change: true},

	pb.SessionService_CreateSession_FullMethodName:             {who: projectKey, session: nameField, needs: needsNothing, change: true, holdsDrain: true},
	pb.SessionService_CreateSessionFromSnapshot_FullMethodName: {who: projectKey, session: nameField, needs: needsNothing, change: true, holdsDrain: true},
	pb.SessionService_UpdateSession_FullMethodName:             {who: projectKey, session: nameField, change: true},
	pb.SessionService_MoveSessionToImage_FullMethodName:        {who: projectKey, session: nameField, change: true, holdsDrain: true},
	pb.SessionService_RestoreSession_FullMethodName:            {who: projectKey, session: nameField, change: true, holdsDrain: true},
	pb.SessionService_ForkSession_FullMethodName:               {who: projectKey, session: nameField, change: true, holdsDrain: true},
	pb.SessionService_RemoveSession_FullMethodName:             {who: projectKey, session: nameField, change: true},
	pb.SessionService_SetSecret_FullMethodName:                 {who: projectKey, session: sessionField, change: true},
	pb.SessionService_CreateSnapshot_FullMethodName:            {who: projectKey, session: sessionField, change: true, holdsDrain: true},
	pb.MoveService_Import_FullMethodName:                       {who: projectKey, session: nameField, needs: needsNothing, change: true, holdsDrain: true},
	pb.SessionService_GetSnapshot_FullMethodName:               {who: projectKey},
	pb.SessionService_ListSnapshots_FullMethodName:             {who: projectKey},
	pb.SessionService_RemoveSnapshot_FullMethodName:            {who: projectKey, change: true},
	pb.SessionService_WatchEvents_FullMethodName:               {who: projectKey},
	pb.SessionService_GetLoad_FullMethodName:                   {who: projectKey},
	pb.ImageService_ListImages_FullMethodName:                  {who: projectKey},
	pb.ImageService_AddImage_FullMethodName:                    {who: projectKey, change: true, holdsDrain: true},
	pb.ImageService_AddStockImage_FullMethodName:               {who: projectKey, change: true, holdsDrain: true},
	pb.ImageService_RemoveImage_FullMethodName:                 {who: projectKey, change: true},
	pb.ProjectService_GetProject_FullMethodName:                {who: projectKey},
	pb.ProjectService_ListProjects_FullMethodName:              {who: projectKey},

	pb.SessionService_Drain_FullMethodName:         {who: operator, change: true},
	pb.ProjectService_CreateProject_FullMethodName: {who: operator, change: true},
	pb.ProjectService_UpdateProject_FullMethodName: {who: operator, change: true},
	pb.ProjectService_RemoveProject_FullMethodName: {who: operator, change: true},
	pb.ProjectService_CreateKey_FullMethodName:     {who: operator, change: true},
	pb.ProjectService_ListKeys_FullMethodName:      {who: operator},
	pb.ProjectService_RemoveKey_FullMethodName:     {who: operator, change: true},

	grpc_health_v1.Health_Check_FullMethodName: {who: anyone},
	grpc_health_v1.Health_List_FullMethodName:  {who: anyone},
	grpc_health_v1.Health_Watch_FullMethodName: {who: sessionKey}, // a stream stays open, so it must count against some key's limits

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      {who: sessionKey},
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: {who: sessionKey},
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
