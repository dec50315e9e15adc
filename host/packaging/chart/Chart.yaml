apiVersion: v2
name: waxvm
description: MicroVMs for AI agents, with a daemon on each node and the sessions on one shared volume
type: application
kubeVersion: ">=1.25.0-0"
# make dist replaces both versions in the packaged chart.
version: 0.0.0
appVersion: dev
