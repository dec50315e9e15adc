// Command waxvm runs commands in sealed microVMs. Its manual is docs/cli.md.
package main

import (
	"os"

	"github.com/waxvm/waxvm/host/internal/cli"
)

func main() { os.Exit(cli.Main()) }
