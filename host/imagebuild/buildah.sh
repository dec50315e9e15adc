#!/usr/bin/env bash
# The guest's side of a build. The first argument names one of these functions, and the others are its arguments.
set -euo pipefail

# Only this directory is on a file system that can hold an overlay's changes.
top=/var/lib/containers
storage=$top/storage
work=$top/build
export TMPDIR=$top/tmp # RUN --mount=type=cache keeps its files here
mkdir -p "$work/context" "$TMPDIR"
cd "$work"

# By default Buildah mounts its store over itself, which would hide the mounts that receive makes.
buildah() { command buildah --storage-driver=overlay --storage-opt=overlay.skip_mount_home=true "$@"; }

# receive [LAYER PATH]... unpacks the tar on stdin. It loads each stand-in, LAYER.tar, and mounts the real image over its layer.
receive() {
	tar --extract --same-permissions --warning=no-timestamp
	while (($#)); do
		[[ -d $storage/overlay/$1 ]] || buildah pull --quiet "docker-archive:$1.tar"
		mount --bind "$2" "$storage/overlay/$1/diff"
		shift 2
	done
}

# build FLAG... runs the steps. The host has applied the ignore file already.
# The runtime is waxvm's wrapper of crun, which makes each RUN trust the gateway and leaves nothing in the image.
build() {
	buildah build --layers --force-rm --format=docker --pull=never --skip-unused-stages=false --ignorefile=/dev/null \
		--runtime=/run/waxvm/crun --isolation=oci --network=host --security-opt=seccomp=unconfined \
		"$@" context
}

# send ID prints the configuration of an image as one line of JSON, and then a tar of its files.
send() {
	local container root
	container=$(buildah from --pull=never "$1")
	root=$(buildah mount "$container")
	printf '%s\n' "$(buildah inspect --type=container --format='{{.Config}}' "$container")"
	tar --create --directory="$root" --numeric-owner --xattrs --xattrs-include='*' --pax-option=delete=atime,delete=ctime \
		--blocking-factor=512 .
	buildah rm "$container" >/dev/null
}

# prune ENDS USED deletes the images that are not among the IDs in USED. Buildah also deletes the parents
# of a deleted image unless they have names, so the last image of each stage, in ENDS, first gets a name.
prune() {
	local id unused=()
	for id in $(buildah images --all --quiet); do
		[[ " $2 " == *" $id "* ]] || unused+=("$id")
	done
	((${#unused[@]})) || return 0
	for id in $1; do
		buildah tag "$id" "localhost/used:$id"
	done
	buildah rmi --force "${unused[@]}" || true # it fails for those that went with a child
}

# finish ENDS USED leaves only what the next build can use.
finish() {
	cd "$top" && rm -rf "$work"
	prune "$@"
}

"$@"
