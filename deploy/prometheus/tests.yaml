# All is well for an hour, and then everything goes wrong.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'flotilla_leader{job="hub",instance="a"}', values: 1+0x59 0+0x120}
      - {series: 'flotilla_store_commit_duration_seconds_count{instance="a",outcome="full"}', values: 0+0x59 1+1x120}
      - {series: 'cluster_ready_state{member_cluster="east"}', values: 1+0x59 0+0x120}
      - {series: 'cluster_ready_state{member_cluster="west"}', values: 1+0x180}
      - {series: 'flotilla_cluster_loss_objects{member_cluster="west",outcome="DoesNotFit",instance="a"}', values: _x60 2+0x120}
      - {series: 'flotilla_cluster_loss_objects{member_cluster="west",outcome="LosesData",instance="b"}', values: _x60 1+0x120}
      - {series: 'flotilla_cluster_loss_objects{member_cluster="east",outcome="Stays",instance="a"}', values: _x110 1+0x70}
      - {series: 'flotilla_troubled_bindings{trouble="unplaced"}', values: 0+0x59 1+0x120}
      - {series: 'flotilla_troubled_bindings{trouble="rollout_failed"}', values: 0+0x59 1+0x120}
      - {series: 'flotilla_troubled_bindings{trouble="awaiting_approval"}', values: 0+0x59 1+0x120}
      - {series: 'flotilla_kept_copies{state="Held"}', values: 0+0x59 1+0x120}
      - {series: 'flotilla_kept_copies{state="Waiting"}', values: 1+0x180}
      - {series: 'flotilla_unclaimed_templates', values: 0+0x180}
      - {series: 'flotilla_idle_selectors', values: 0+0x59 1+0x120}
      - {series: 'flotilla_certificate_expiry_timestamp_seconds{file="ca.crt"}', values: 9000000+0x59 90000+0x120}
      - {series: 'apiserver_audit_error_total{instance="a"}', values: 0+0x59 1+1x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 59m, exp_samples: []}
    alert_rule_test:
      - alertname: FlotillaNoLeader
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: critical, job: hub}
            exp_annotations: {summary: "The hub has no single leader, so nothing propagates. Run flotilla status."}
      - alertname: FlotillaStoreFailing
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot write to its store. Run flotilla status."}
      - alertname: FlotillaClusterNotReady
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: critical, member_cluster: east}
            exp_annotations: {summary: "The cluster east is not ready. Run flotilla status."}
      - alertname: FlotillaWouldNotSurviveClusterLoss
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info, member_cluster: west}
            exp_annotations: {summary: "Losing west would lose workloads or data. Run flotilla plan --lose west."}
      - alertname: FlotillaWorkloadsInTrouble
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, trouble: unplaced}
            exp_annotations: {summary: "Workloads are unplaced. Find them with kubectl get rb -A, and run flotilla explain."}
      - alertname: FlotillaRolloutFailed
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A staged rollout has stopped. Run flotilla rollout status -A."}
      - alertname: FlotillaRolloutAwaitsApproval
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "A staged rollout waits for approval. Run flotilla rollout status -A."}
      - alertname: FlotillaRemovalsHeld
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The brake holds removals. Run flotilla removals."}
      - alertname: FlotillaTemplatesUnclaimed
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A template is in no member, or a selector matches nothing. Run flotilla get unclaimed -A."}
      - alertname: FlotillaCertificateExpiring
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, file: ca.crt}
            exp_annotations: {summary: "ca.crt ends within three weeks. Run flotilla certs."}
      - alertname: FlotillaAuditFailing
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot write its audit log. Check the disk."}
