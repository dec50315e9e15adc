# shellcheck shell=bash
# Starts an NFS server, and makes a network namespace for each of the nodes a, b and c.
# TestMain runs it in the emulated machine. Its argument is the server's lease, in seconds.
#
# A bridge joins the server at 10.0.2.15, the nodes at 10.0.2.21 to 10.0.2.23, and eth0, which leads to Kubernetes.
# A node's port on the bridge has the node's name.
set -euo pipefail

ip link add bridge0 address 02:00:00:00:00:15 type bridge # or else the address changes with the ports
ip address add 10.0.2.15/24 dev bridge0
ip link set bridge0 up
ip link set eth0 master bridge0 up

add_node() {
	ip netns add "$1"
	ip link add name "$1" type veth peer name eth0 netns "$1"
	ip link set dev "$1" master bridge0 up
	ip -n "$1" address add "$2/24" dev eth0
	ip -n "$1" link set eth0 up
	ip -n "$1" link set lo up
}
add_node a 10.0.2.21
add_node b 10.0.2.22
add_node c 10.0.2.23

export PATH=$PATH:/opt/nfs/usr/sbin LD_LIBRARY_PATH=/opt/nfs/usr/lib/x86_64-linux-gnu
mkdir -p /var/lib/nfs /mnt/xfs/export
mkdir -m 777 /mnt/xfs/squashed
touch /var/lib/nfs/{etab,rmtab}
mount -t nfsd nfsd /proc/fs/nfsd
exportfs -i -o rw,sync,no_root_squash,no_subtree_check,fsid=0 10.0.2.{21,22}:/mnt/xfs/export
exportfs -i -o rw,sync,root_squash,no_subtree_check,fsid=0 10.0.2.23:/mnt/xfs/squashed
rpc.mountd --foreground --no-nfs-version 2 --no-nfs-version 3 &>/tmp/mountd.log &

cd /proc/fs/nfsd
echo "$1" >nfsv4leasetime
echo 10 >nfsv4gracetime # the least that Linux allows
echo -3 +4 >versions
echo tcp 2049 >portlist
echo 8 >threads
