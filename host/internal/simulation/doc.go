// Package simulation has only tests. They run the real engine, server and client on fake VMs,
// under testing/synctest, so minutes of timeouts and retries pass in milliseconds.
//
// The fakes are a world (world_test.go), which holds a state directory and a series of host processes;
// a file system that can fail (fs_test.go); and VMs (vm_test.go) with a small guest (guest_test.go).
//
// TestSimulation (simulation_test.go) runs seeded clients (workload_test.go) under seeded faults (faults_test.go),
// and checks what they see against a model (model_test.go). TestSimulationOfFleet does the same with three nodes
// (fleet_world_test.go) and a fleet's faults (fleet_faults_test.go). The other tests each check one behaviour, without random faults.
package simulation
