apiVersion: 1
providers:
  - name: logtriage
    type: file
    options: { path: /dashboards }
