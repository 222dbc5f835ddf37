# Alerts for a flotilla hub. To check a change: promtool test rules tests.yaml
groups:
  - name: flotilla
    rules:
      - alert: FlotillaNoLeader
        expr: sum by (job) (flotilla_leader) != 1 or absent(flotilla_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The hub has no single leader, so nothing propagates. Run flotilla status."
      - alert: FlotillaStoreFailing
        expr: sum by (instance) (rate(flotilla_store_commit_duration_seconds_count{outcome=~"full|failed"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store. Run flotilla status."
      - alert: FlotillaClusterNotReady
        expr: max by (member_cluster) (cluster_ready_state) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The cluster {{ $labels.member_cluster }} is not ready. Run flotilla status."
      - alert: FlotillaWouldNotSurviveClusterLoss
        expr: max by (member_cluster) (flotilla_cluster_loss_objects) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Losing {{ $labels.member_cluster }} would lose workloads or data. Run flotilla plan --lose {{ $labels.member_cluster }}."
      - alert: FlotillaWorkloadsInTrouble
        expr: max by (trouble) (flotilla_troubled_bindings{trouble!~"awaiting_approval|rollout_failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workloads are {{ $labels.trouble }}. Find them with kubectl get rb -A, and run flotilla explain."
      - alert: FlotillaRolloutFailed
        expr: max(flotilla_troubled_bindings{trouble="rollout_failed"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A staged rollout has stopped. Run flotilla rollout status -A."
      - alert: FlotillaRolloutAwaitsApproval
        expr: max(flotilla_troubled_bindings{trouble="awaiting_approval"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A staged rollout waits for approval. Run flotilla rollout status -A."
      - alert: FlotillaRemovalsHeld
        expr: max(flotilla_kept_copies{state="Held"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The brake holds removals. Run flotilla removals."
      - alert: FlotillaTemplatesUnclaimed
        expr: max(flotilla_unclaimed_templates) + max(flotilla_idle_selectors) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A template is in no member, or a selector matches nothing. Run flotilla get unclaimed -A."
      - alert: FlotillaCertificateExpiring
        expr: min by (file) (flotilla_certificate_expiry_timestamp_seconds{file!="ca-bridge.crt"}) - time() < 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} ends within three weeks. Run flotilla certs."
      - alert: FlotillaAuditFailing
        expr: sum by (instance) (increase(apiserver_audit_error_total[10m])) > 0 and on (instance) flotilla_leader
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log. Check the disk."
      - alert: FlotillaBackupFailing
        expr: flotilla_backup_failed == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its scheduled backup. Check the disk."
      - alert: FlotillaIngressCutOff
        expr: flotilla_ingress_hub_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The ingress {{ $labels.instance }} has lost the hub, and its routes grow stale. Check its kubeconfig."
