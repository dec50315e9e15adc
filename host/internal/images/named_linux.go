package images

// Named returns the digest of the image that has been given a name, or "" if there is none. It takes no lock and pins nothing.
func (s Store) Named(name string) string {
	digest, err := s.follow(namePrefix + name)
	if err != nil {
		return ""
	}
	return digest
}
