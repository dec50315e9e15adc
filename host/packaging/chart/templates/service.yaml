# Only the port that asks for a key is here. The peers' port and the metrics are reached at a pod's own address.
apiVersion: v1
kind: Service
metadata:
  {{- include "waxvm.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "waxvm.selector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ .Values.service.port }}
      targetPort: https
