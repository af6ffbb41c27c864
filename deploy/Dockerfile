# Build from the project's root: docker build -f deploy/Dockerfile -t stream-ad .
FROM python:3.11.13-slim-bookworm

COPY pyproject.toml README.md /source/
COPY stream_ad /source/stream_ad
RUN pip install --no-cache-dir /source \
    && useradd --uid 10001 --create-home stream-ad \
    && install --directory --owner stream-ad /var/cache/stream-ad

# Kernels are compiled for the CPU at first use. A volume here saves that when the container is replaced.
ENV NUMBA_CACHE_DIR=/var/cache/stream-ad PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/stream-ad
ENTRYPOINT ["stream-ad"]
