// Package waxvmv1 is the generated code of waxvm's gRPC API. The .proto files beside it are the contract.
// Package protocol has the API's limits and its rules for compatibility.
package waxvmv1
