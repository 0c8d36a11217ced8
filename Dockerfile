# samerun with both of its environments. `samerun image build` builds it: see docs/image.md.
# PyTorch and OneFlow bring their own CUDA libraries, so NVIDIA's smallest flavour is enough.
# CUDA 13, here and in PyTorch's build, needs driver 580 or newer on the host.
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu24.04
FROM ${BASE}

# g++ is for torch.compile, and git for a run's provenance.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ git python3-dev python3-pip \
    && rm -rf /var/lib/apt/lists/*

# uv takes a Python from the base if the version fits, and downloads one if not.
ENV UV_PYTHON_INSTALL_DIR=/opt/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_HTTP_TIMEOUT=300

COPY requirements/host.txt /opt/pins/
RUN python3 -m pip install --no-cache-dir --target /opt/uv "$(grep '^uv==' /opt/pins/host.txt)" \
    && /opt/uv/bin/uv venv --python 3.11 /opt/host \
    && /opt/uv/bin/uv pip install --python /opt/host --requirements /opt/pins/host.txt

COPY toolkit/backends/pins/ /opt/pins/
RUN /opt/uv/bin/uv venv --python 3.10 /opt/oneflow \
    && /opt/uv/bin/uv pip install --python /opt/oneflow \
        --build-constraints /opt/pins/oneflow-build.txt --requirements /opt/pins/oneflow.txt

# Any uid may run it, even one with no name and no home.
ENV PATH=/opt/host/bin:$PATH SAMERUN_CACHE_DIR=/opt/cache HOME=/tmp USER=samerun \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" GIT_PYTHON_REFRESH=quiet

# Only these last layers depend on the code.
COPY . /opt/samerun/
RUN uv pip install --python /opt/host --no-deps --no-build-isolation --editable /opt/samerun \
    && mkdir /opt/cache \
    && ln -s /opt/oneflow "$(python -c 'from toolkit.backends.oneflow_env import environment; print(environment().folder)')" \
    && chmod -R a+rX /opt/samerun

# NVIDIA's own entry point prints a banner on standard output, which is for --json.
ENTRYPOINT []
CMD ["samerun", "--help"]
