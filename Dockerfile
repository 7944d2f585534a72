# docker build -t strictcall .
# docker build -t strictcall:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu
ARG CUDA_VERSION=12.8.1

FROM ubuntu:24.04 AS cpu-build
# A build for the building machine's own processor could crash on the one that runs the image.
ENV CMAKE_ARGS="-DGGML_NATIVE=off"

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS cuda-build
# The driver's library is there only when a container runs.
ENV CMAKE_ARGS="-DGGML_NATIVE=off -DGGML_CUDA=on -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined"

FROM ubuntu:24.04 AS cpu-run
FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04 AS cuda-run

FROM ${DEVICE}-build AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential ca-certificates git python3-venv
# In a layer of its own, so that a change to strictcall does not compile llama.cpp again.
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir "llama-cpp-python>=0.3.16"
ARG EXTRAS=server,images,retrieval
COPY . /source
RUN /opt/venv/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM ${DEVICE}-run
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 strictcall \
    && install -d -o strictcall /models
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/models/huggingface STRICTCALL_CACHE=/models/strictcall
USER 10001
VOLUME /models
EXPOSE 8000
ENTRYPOINT ["strictcall"]
# It needs -e STRICTCALL_API_KEY, or a command with --no-api-key.
CMD ["serve", "granite", "--host", "0.0.0.0"]
