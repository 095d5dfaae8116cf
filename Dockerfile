FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
ENV UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1

# PyTorch's default build brings gigabytes of CUDA libraries that Trodden never loads.
COPY requirements.txt constraints.txt /source/
RUN pip install uv \
    && uv pip install --torch-backend cpu --requirements /source/requirements.txt --constraints /source/constraints.txt

COPY . /source
RUN uv pip install --no-deps /source \
    && useradd --create-home --uid 10001 trodden \
    && install --directory --owner trodden --mode 700 /data /models

USER 10001
WORKDIR /data
ENV TRODDEN_HOME=/data TRODDEN_MODEL_DIR=/models TRODDEN_LOG_FORMAT=json
EXPOSE 8000
ENTRYPOINT ["trodden"]
CMD ["up", "--host", "0.0.0.0"]
