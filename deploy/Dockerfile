# The one image for the scheduler, workers, jobs and Jupyter. From the repository's root:
#   docker build -f deploy/Dockerfile -t dask-isc:0.1.0 .
FROM python:3.13-slim
# rasterio's wheel needs it, and the slim image lacks it.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /source/
COPY dask_isc /source/dask_isc
RUN pip install --no-cache-dir "/source[single-cell,rasters,graphs,s3]" jupyterlab && rm -r /source
RUN useradd --uid 1000 --create-home scientist
USER 1000
CMD ["dask-isc", "--help"]
