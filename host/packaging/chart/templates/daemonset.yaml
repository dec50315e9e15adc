{{- if not .Values.volume.claim }}
{{- fail "volume.claim is required: name a ReadWriteMany PersistentVolumeClaim in this namespace, with --set volume.claim=NAME" }}
{{- end }}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "waxvm.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "waxvm.selector" . | nindent 6 }}
  # A daemon has its node's name, so a new pod must not start before the node's old pod has ended.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        {{- include "waxvm.selector" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: waxvm
        {{- if .Values.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "waxvm.name" . }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      # Kubernetes would otherwise set variables such as WAXVM_PORT, which look like waxvm's own.
      enableServiceLinks: false
      nodeSelector:
        {{- merge (deepCopy .Values.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      # The daemon refuses a directory that is missing, since that can mean that the volume is not mounted.
      initContainers:
        - name: directory
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [mkdir, --parents, --mode=700, /volume/{{ .Values.volume.directory }}]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            # The top of a new volume may belong to another user.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
          volumeMounts:
            - {name: volume, mountPath: /volume}
      containers:
        - name: waxvm
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # There is no --drain, so a stopping daemon has the whole grace period to pause its sessions.
          args:
            - serve
            - --fleet
            - --volume=/volume/{{ .Values.volume.directory }}
            - --node=$(NODE_NAME)
            - --peer-listen=[$(POD_IP)]:7444
            - --listen=https://0.0.0.0:7443
            - --domain={{ include "waxvm.domain" . }}
            - --metrics=0.0.0.0:9464
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/waxvm/tls/tls.crt
            - --tls-key=/etc/waxvm/tls/tls.key
            {{- end }}
            {{- with .Values.maxMemory }}
            - --max-memory={{ . }}
            {{- end }}
            {{- with .Values.warm }}
            - --warm={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: WAXVM_DIR, value: /var/lib/waxvm/node}
            - {name: WAXVM_CACHE, value: /var/lib/waxvm/cache}
            - {name: WAXVM_ACCEL, value: {{ ternary "tcg" "kvm" (eq .Values.kvm.access "none") }}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 7443}
            - {name: peers, containerPort: 7444}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # A restart kills the node's VMs, so a daemon must be silent for a minute first.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            {{- include "waxvm.resources" . | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if eq .Values.kvm.access "privileged" }}
            # Without a device plugin, Kubernetes lets only a privileged container open /dev/kvm.
            # A hostPath volume would show the device, but the container's cgroup would deny access to it.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add:
                # The daemon takes a VMM's descriptor of its disk with pidfd_getfd.
                # The default seccomp profile allows that call only with this capability.
                - SYS_PTRACE
                {{- if .Values.stockImageCapabilities }}
                # mmdebstrap installs Debian's packages in a chroot, and their files have several owners.
                - CHOWN
                - DAC_OVERRIDE
                - FOWNER
                - FSETID
                - SETGID
                - SETUID
                - SYS_CHROOT
                {{- end }}
            {{- end }}
          volumeMounts:
            - {name: volume, mountPath: /volume}
            - {name: node, mountPath: /var/lib/waxvm}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/waxvm/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: volume
          persistentVolumeClaim: {claimName: {{ quote .Values.volume.claim }}}
        - {name: node, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0400}
        {{- end }}
