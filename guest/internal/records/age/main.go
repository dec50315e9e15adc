//go:build linux

// Age writes the records of many finished calls, for a benchmark to put on a session's disk.
//
//	age DIR COUNT
//
// It records each call just as a guest does, flushes included, so DIR should be in memory.
package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/waxvm/waxvm/guest/internal/records"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: age DIR COUNT")
	}
	count, err := strconv.Atoi(os.Args[2])
	if err == nil {
		err = age(os.Args[1], count)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func age(dir string, count int) error {
	store, err := records.Open(dir)
	if err != nil {
		return err
	}
	for i := 0; i < count && err == nil; i++ {
		err = record(store, fmt.Appendln(nil, "the output of call", i))
	}
	return errors.Join(err, store.Close())
}

// record adds a call whose ID is random, as a model's are.
func record(store *records.Store, output []byte) error {
	r, err := store.Begin([]byte(rand.Text()), &pb.Command{Args: [][]byte{[]byte("printf"), output}})
	if err != nil {
		return err
	}
	r.Log.Append(output, false)
	return store.End(r, &pb.Result{Outcome: pb.Outcome_OUTCOME_EXITED, StdoutBytes: int64(len(output))}, nil)
}
