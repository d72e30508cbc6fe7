# A model server with lpsd as a sidecar, for Kubernetes 1.29 or later. Put in your own images.
apiVersion: v1
kind: Pod
metadata:
  name: model-server
spec:
  securityContext:
    runAsNonRoot: true
    # The socket takes this group, and every container joins it.
    fsGroup: 10001
    seccompProfile:
      type: RuntimeDefault
  volumes:
    - name: lpsd-socket
      emptyDir:
        medium: Memory
        sizeLimit: 1Mi
  initContainers:
    # A sidecar is ready before the server starts, and stops after it.
    - name: lpsd
      image: lpsd:0.2.0
      restartPolicy: Always
      # Kubernetes kills the whole container at its memory limit. The grammars and the clients'
      # regions are therefore bounded to 3 GiB together, which leaves 1 GiB to the daemon itself.
      args:
        - --socket-mode=0660
        - --threads=2
        - --grammar-memory-mb=1024
        - --grammar-total-mb=2048
        - --max-mapped-bytes=1GiB
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: ["ALL"]
      resources:
        requests:
          cpu: "2"
          memory: 512Mi
        limits:
          memory: 4Gi
      startupProbe:
        exec:
          command: ["lpsctl", "health"]
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        exec:
          command: ["lpsctl", "health"]
        periodSeconds: 10
        timeoutSeconds: 5
      volumeMounts:
        - name: lpsd-socket
          mountPath: /run/lpsd
  containers:
    - name: server
      image: model-server:latest
      volumeMounts:
        - name: lpsd-socket
          mountPath: /run/lpsd
