volume:
  # Required: the name of a ReadWriteMany PersistentVolumeClaim in the release's namespace.
  # NFS must be mounted with vers=4.2,hard,actimeo=0, and exported with no_root_squash.
  claim: ""
  # The directory in the volume that holds the fleet's state. It is laid out like a single host's state directory,
  # and is made if it is missing.
  directory: waxvm

image:
  # Where you pushed the image that make dist builds.
  repository: localhost/waxvm
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets with a registry's credentials.
  pullSecrets: []

kvm:
  # How a pod gets /dev/kvm:
  #   privileged   The container is privileged. This works on any node that has KVM.
  #   plugin       A device plugin supplies the device, and the container is not privileged.
  #   none         Guests are emulated, which is slow. The container is not privileged.
  access: privileged
  # The resource that the device plugin offers.
  resource: devices.kubevirt.io/kvm

# Whether a container that is not privileged gets the capabilities to build stock images, as E2B's templates need.
stockImageCapabilities: true

# The name at which clients reach the Service, as NAME or NAME:PORT. Previews get the names below it.
# Empty means the Service's name in the cluster.
domain: ""
# The name of a kubernetes.io/tls Secret for the domain and its wildcard.
# Empty means that the fleet uses its own CA, and clients need tls/ca.pem from the volume.
tlsSecret: ""

# The memory that the awake sessions of one node may have in all, such as 96G.
# Empty means the node's memory, or the container's limit if that is less.
maxMemory: ""
# How many blank VMs each node keeps running, for sessions to start faster.
warm: 0

# How long a stopping pod has. It must be enough to write the memory of every awake session to the volume.
# A session that is not paused by then keeps its disk, and loses its processes.
terminationGracePeriodSeconds: 300

service:
  type: ClusterIP
  port: 7443
  annotations: {}

metrics:
  # Whether pods have the prometheus.io annotations. A PodMonitor can use the port named metrics instead.
  annotations: true

# The VMs run in the daemon's container, so its resources must cover them too.
resources: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}

# More flags for waxvm serve, and more variables in the form that a container has them.
extraArgs: []
extraEnv: []
