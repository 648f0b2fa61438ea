# Two processes for each site, with the blobs in S3. docs/deployment.md explains it.
#   docker compose -f compose.yaml -f compose.scaled.yaml up

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set the key for the buckets}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set the secret for the buckets}
  # Passed on only if they are set.
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_ENDPOINT_URL_S3:
  AWS_CA_BUNDLE:

services:
  # The replicas share /data, and so one admin token. Docker's DNS spreads the secondaries over the primaries.
  primary:
    deploy: { replicas: 2 }
    environment:
      <<: *s3
      GEOBLOB_STORAGE: ${PRIMARY_STORAGE:?set it to s3://bucket/prefix}
    ports: !override ["127.0.0.1:8480-8481:8470"]

  secondary:
    deploy: { replicas: 2 }
    environment:
      <<: *s3
      GEOBLOB_STORAGE: ${SECONDARY_STORAGE:?set it to s3://bucket/prefix}
    ports: !override ["127.0.0.1:8490-8491:8471"]
