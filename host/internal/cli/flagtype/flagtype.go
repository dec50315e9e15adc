// Package flagtype has the types of waxvm's flags. Each implements pflag.Value.
package flagtype

// None is the value that clears a setting, or removes a limit.
const None = "none"
