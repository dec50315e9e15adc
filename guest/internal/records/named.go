//go:build linux

package records

import (
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/waxvm/waxvm/proto/errkind"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxNames is how many shells a session can have, and how many services.
const maxNames = 256

// Shell returns a shell's directory and environment, which are empty for a new one.
func (s *Store) Shell(name string) (*pb.Command, error) {
	state := new(pb.Command)
	return state, s.view(func(tx *bolt.Tx) error {
		shells := tx.Bucket(shellsBucket)
		if err := checkRoom(shells, []byte(name)); err != nil {
			return err
		}
		return proto.Unmarshal(shells.Get([]byte(name)), state)
	})
}

// UpdateShell changes a shell's directory and environment in one step, from what they are by now.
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
	if s.fresh {
		return services, nil
	}
	return services, s.view(func(tx *bolt.Tx) error {
		return tx.Bucket(servicesBucket).ForEach(func(name, value []byte) error {
			services[string(name)] = new(pb.Command)
			return proto.Unmarshal(value, services[string(name)])
		})
	})
}

// RemoveService keeps a service from running at boot. A serial that is not zero picks one run,
// and the service stays if it has been started again since.
func (s *Store) RemoveService(name []byte, serial uint64) error {
	return s.update(func(tx *bolt.Tx) error {
		if serial != 0 && serial != number(tx.Bucket(idsBucket).Get(name)) {
			return nil
		}
		return tx.Bucket(servicesBucket).Delete(name)
	})
}

// HasTakenMessage reports whether NoteMessage has ever been called.
func (s *Store) HasTakenMessage() (taken bool, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		taken = tx.Bucket(metaBucket).Get(messagedKey) != nil
		return nil
	})
	return taken, err
}

// NoteMessage records that the harness is about to get a message.
func (s *Store) NoteMessage() error {
	if taken, err := s.HasTakenMessage(); taken || err != nil {
		return err
	}
	return s.update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(messagedKey, encode(1)) })
}

func putCommand(bucket *bolt.Bucket, name []byte, command *pb.Command) error {
	value, err := proto.Marshal(command)
	if err == nil {
		err = checkRoom(bucket, name)
	}
	if err != nil {
		return err
	}
	return bucket.Put(name, value)
}

func checkRoom(bucket *bolt.Bucket, name []byte) error {
	if bucket.Get(name) == nil && bucket.Stats().KeyN >= maxNames {
		return errkind.Exhausted.Errorf("a session can have %d shells and %[1]d services; use one of their names instead of %q", maxNames, name)
	}
	return nil
}
