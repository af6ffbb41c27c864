# The trial stack shows alerts on Alertmanager's page. Give the receiver a channel to be told of them.
route:
  receiver: nobody
  group_by: [alertname, pipeline]
  routes:
    - matchers: [incident!=""]
      group_by: [app, incident] # one notification for each incident

receivers:
  - name: nobody

inhibit_rules:
  - source_matchers: [alertname="StreamAdDown"]
    target_matchers: [alertname="StreamAdWorkerDown"]
