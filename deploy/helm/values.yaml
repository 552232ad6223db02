# The one image of all pods. Build it from deploy/Dockerfile, and push it to your registry.
image:
  # Its name.
  repository: dask-isc
  # Its tag. Empty means the chart's appVersion.
  tag: ""
  # When to pull it.
  pullPolicy: IfNotPresent
  # Secrets for a private registry, as a list of {name: ...}.
  pullSecrets: []

# The Dask scheduler.
scheduler:
  # Cores, requested and as the limit.
  cpu: 1
  # Memory, requested and as the limit.
  memory: 2Gi

# The Dask workers.
worker:
  # How many.
  replicas: 2
  # Cores of each. It runs as many threads.
  cpu: 2
  # Memory of each. It is Dask's limit too.
  memory: 4Gi

# One run of dask-isc on the cluster. It runs again only when its own values, or the image, change.
job:
  # Its arguments, such as [fit, /data/cells.zarr, --model, /data/model.zarr]. Empty means no job.
  args: []
  # How often to try again. A fit resumes, and an update adds nothing twice.
  retries: 3
  # Cores, requested and as the limit.
  cpu: 2
  # Memory, requested and as the limit.
  memory: 4Gi

# Recurring runs, with the job's cores, memory and retries. Two never overlap.
cronJob:
  # Their arguments, such as [update, /data/model.zarr, /data/cells.zarr]. Empty means none.
  args: []
  # When, in cron syntax.
  schedule: "0 2 * * *"

# JupyterLab, reached only by kubectl port-forward.
jupyter:
  # Whether to run it.
  enabled: false
  # A Secret of yours with the key "token". Empty means a random one, kept across upgrades.
  tokenSecret: ""
  # Cores, requested and as the limit.
  cpu: 2
  # Memory, requested and as the limit.
  memory: 4Gi

# Where input, models and output lie. All pods must see them: give a volume, S3 or both.
storage:
  # A PersistentVolumeClaim of yours, ReadWriteMany on several nodes.
  claim: ""
  # Where it is mounted.
  mountPath: /data
  # A Secret of yours with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  s3Secret: ""
  # The S3 server's URL. Empty means Amazon's.
  s3Endpoint: ""

# Encryption and mutual authentication of Dask's connections.
tls:
  # A Secret of yours with ca.crt, tls.crt and tls.key, as cert-manager makes. Empty means no TLS.
  secret: ""

# Whoever reaches a scheduler can run code on its cluster.
networkPolicy:
  # Let only this release's pods reach its pods.
  enabled: true
  # Further NetworkPolicy peers to let in, such as your JupyterHub.
  alsoFrom: []

# The user and group id of all processes. It must be able to write to the volume.
user: 1000

# Further environment variables for all pods, as a list of {name: ..., value: ...}.
env: []

# The labels of the nodes to run on.
nodeSelector: {}

# The taints to tolerate.
tolerations: []
