//go:build amd64 || arm64

// Nothing is an init that prints "!" and waits. When linked with -E main.start, it doesn't even start Go's
// runtime, so the cost of a runtime counts against the product.
package main

func main() { start() }

func start()
