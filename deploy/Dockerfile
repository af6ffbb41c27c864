# Build from the project's root: docker build -f deploy/Dockerfile -t stream-ad .
# For text, images or a GPU, add --build-arg EXTRAS=[neural]. Torch brings its own CUDA libraries.
FROM python:3.11.13-slim-bookworm

ARG EXTRAS=""
COPY pyproject.toml README.md /source/
COPY stream_ad /source/stream_ad
RUN pip install --no-cache-dir "/source${EXTRAS}" \
    && useradd --uid 10001 --create-home stream-ad \
    && install --directory --owner stream-ad /var/cache/stream-ad

# Outside the cache, which a volume would hide. A CPU that can run none of these compiles its own.
ENV STREAM_AD_KERNELS=/opt/stream-ad/kernels
RUN stream-ad precompile "$STREAM_AD_KERNELS"

# Other kernels are compiled, and encoders downloaded, at first use. A volume here keeps them for the next container.
ENV NUMBA_CACHE_DIR=/var/cache/stream-ad HF_HOME=/var/cache/stream-ad/huggingface MPLCONFIGDIR=/var/cache/stream-ad/matplotlib
ENV PYTHONUNBUFFERED=1
# On a GPU, torch would build some operations with Triton, which needs a C compiler. Its own kernels need none.
ENV TORCH_DISABLE_NATIVE_JIT=1
USER 10001
WORKDIR /home/stream-ad
ENTRYPOINT ["stream-ad"]
