apiVersion: v2
name: dask-isc
description: A Dask cluster for incremental spectral clustering, with jobs that fit and update a model
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
