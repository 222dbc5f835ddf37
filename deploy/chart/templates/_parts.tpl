{{- define "flotilla.image" -}}
{{ print .Values.image.repository ":" (default .Chart.AppVersion .Values.image.tag) | quote }}
{{- end }}

{{- define "flotilla.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
