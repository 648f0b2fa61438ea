# Prometheus rules for geoblob. operations.md says what to do about each.
groups:
  - name: geoblob
    rules:
      - alert: GeoblobDown
        expr: up{job="geoblob"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or cannot use its database."

      - alert: GeoblobProblem
        expr: max by (site, role, code) (geoblob_problem)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.site }} has the problem {{ $labels.code }}. Run `geoblob failures`."

      - alert: GeoblobMassChange
        expr: max by (about) (geoblob_warning{code="mass_change"})
        labels: { severity: critical }
        annotations:
          summary: "Much of {{ $labels.about }} was deleted or replaced. `geoblob status` has the command that undoes it."

      # backup_stale, certificate_expiring, token_expiring, disk_filling and webhook_failing.
      - alert: GeoblobWarning
        expr: max by (site, code, about) (geoblob_warning{code!="mass_change"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }} warns of {{ $labels.code }} {{ $labels.about }}. Run `geoblob status`."

      - alert: GeoblobLagging
        expr: max by (site) (geoblob_lag_seconds unless geoblob_paused == 1) > 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }} is {{ $value | humanizeDuration }} behind."

      - alert: GeoblobLeftPaused
        expr: max by (site) (geoblob_paused) == 1
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }} has been paused for a day."

      # For the default --reverify-every of 30 days.
      - alert: GeoblobVerificationOverdue
        expr: time() - min by (site, role, type) (geoblob_oldest_verified_timestamp_seconds) > 35 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.site }} has not read some {{ $labels.type }} blobs for 35 days."
