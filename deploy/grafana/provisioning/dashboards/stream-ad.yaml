apiVersion: 1
providers:
  - name: stream-ad
    type: file
    options:
      path: /etc/grafana/dashboards
