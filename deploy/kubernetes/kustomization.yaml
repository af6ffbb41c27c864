# kubectl apply -k deploy/kubernetes, once the image and topology.yaml are yours.
# See docs/guides/production.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - workers.yaml
  - monitoring.yaml # needs the Prometheus Operator
  - scaling.yaml # needs KEDA

images:
  - name: stream-ad
    newName: registry.example.com/stream-ad
    newTag: 0.3.0

# Its name follows its content, so a changed file restarts the workers.
configMapGenerator:
  - name: stream-ad
    files: [topology.yaml, kafka.properties]
