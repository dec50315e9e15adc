//go:build linux

package records

import (
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxNames limits a session's named shells, and separately its services.
const maxNames = 256

// Shell returns a shell's saved state, which is empty for a new shell.
func (s *Store) Shell(name string) (*pb.Command, error) {
	state := new(pb.Command)
	return state, s.view(func(tx *bolt.Tx) error {
		shells := tx.Bucket(shellsBucket)
		if err := checkNameLimit(shells, []byte(name)); err != nil {
			return err
		}
		return proto.Unmarshal(shells.Get([]byte(name)), state)
	})
}

// UpdateShell reads a shell's state, calls change, and stores the result, all in one transaction.
func (s *Store) UpdateShell(name string, change func(state *pb.Command)) error {
	return s.update(func(tx *bolt.Tx) error {
		shells, state := tx.Bucket(shellsBucket), new(pb.Command)
		if err := proto.Unmarshal(shells.Get([]byte(name)), state); err != nil {
			return err
		}
		change(state)
		return putCommand(shells, []byte(name), state)
	})
}

// Services returns the commands to run at boot, by name.
func (s *Store) Services() (map[string]*pb.Command, error) {
	services := map[string]*pb.Command{}
	if s.isUnused() {
		return services, nil
	}
	return services, s.view(func(tx *bolt.Tx) error {
		return tx.Bucket(servicesBucket).ForEach(func(name, value []byte) error {
			services[string(name)] = new(pb.Command)
			return proto.Unmarshal(value, services[string(name)])
		})
	})
}

// RemoveService keeps a service from starting at boot. If serial is not zero, the service is removed only
// if that serial is its latest run.
func (s *Store) RemoveService(name []byte, serial uint64) error {
	return s.update(func(tx *bolt.Tx) error {
		if serial != 0 && serial != decodeNumber(tx.Bucket(idsBucket).Get(name)) {
			return nil
		}
		return tx.Bucket(servicesBucket).Delete(name)
	})
}

// HarnessHasMessages reports whether the session's harness has ever been sent a message.
func (s *Store) HarnessHasMessages() (messaged bool, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		messaged = tx.Bucket(metaBucket).Get(messagedKey) != nil
		return nil
	})
	return messaged, err
}

// MarkHarnessMessaged records that the harness is about to be sent a message.
func (s *Store) MarkHarnessMessaged() error {
	if messaged, err := s.HarnessHasMessages(); messaged || err != nil {
		return err
	}
	return s.update(func(tx *bolt.Tx) error { return setMessaged(tx, true) })
}

// setMessaged also lets an undo or a restore take that back, since the harness has saved nothing in the older files.
func setMessaged(tx *bolt.Tx, messaged bool) error {
	if !messaged {
		return tx.Bucket(metaBucket).Delete(messagedKey)
	}
	return tx.Bucket(metaBucket).Put(messagedKey, encodeNumber(1))
}

func putCommand(bucket *bolt.Bucket, name []byte, command *pb.Command) error {
	value, err := proto.Marshal(command)
	if err == nil {
		err = checkNameLimit(bucket, name)
	}
	if err != nil {
		return err
	}
	return bucket.Put(name, value)
}

// checkNameLimit returns an error if the name is new and the bucket is full.
func checkNameLimit(bucket *bolt.Bucket, name []byte) error {
	if bucket.Get(name) == nil && bucket.Stats().KeyN >= maxNames {
		return errkind.Exhausted.Errorf("a session can have %d shells and %[1]d services; use one of their names instead of %q", maxNames, name)
	}
	return nil
}
