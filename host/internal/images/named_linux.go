package images

import (
	"regexp"
	"slices"
)

// onDemandName matches the name that the waxvm command gives to one version of a source. All versions share the submatch.
var onDemandName = regexp.MustCompile(`^(.*[0-9a-f]{8}-)[0-9a-f]{12}$`)

// Named returns the digest of the image that has been given a name, or "" if there is none. It takes no lock and pins nothing.
// The name of a source's version that has been replaced leads to the version that replaced it.
func (s Store) Named(name string) string {
	digest, err := s.follow(namePrefix + name)
	if old := onDemandName.FindStringSubmatch(name); err != nil && old != nil {
		names, _ := s.Names()
		if i := slices.IndexFunc(names, func(other string) bool { return onDemandName.ReplaceAllString(other, "$1") == old[1] }); i >= 0 {
			digest, err = s.follow(namePrefix + names[i])
		}
	}
	if err != nil {
		return ""
	}
	return digest
}
