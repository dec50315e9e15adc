{{/* waxvm.name names every object of the release. */}}
{{- define "waxvm.name" -}}
{{- ternary .Release.Name (printf "%s-waxvm" .Release.Name) (contains "waxvm" .Release.Name) -}}
{{- end }}

{{- define "waxvm.selector" -}}
app.kubernetes.io/name: waxvm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "waxvm.metadata" -}}
name: {{ include "waxvm.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "waxvm.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* waxvm.domain is the name at which clients reach the fleet, as NAME:PORT. */}}
{{- define "waxvm.domain" -}}
{{- $domain := .Values.domain | default (printf "%s.%s.svc" (include "waxvm.name" .) .Release.Namespace) -}}
{{- ternary $domain (printf "%s:%d" $domain (int .Values.service.port)) (contains ":" $domain) -}}
{{- end }}

{{/* waxvm.resources is the container's resources, with the device plugin's if there is one. */}}
{{- define "waxvm.resources" -}}
{{- $resources := deepCopy .Values.resources -}}
{{- if eq .Values.kvm.access "plugin" -}}
{{- $resources = merge $resources (dict "limits" (dict .Values.kvm.resource 1)) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end }}
