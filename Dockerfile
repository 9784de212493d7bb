# streamproc and its examples. For your own topology, start FROM this image and COPY your code to /app.
FROM python:3.11-slim AS build
RUN python -m venv /opt/venv
WORKDIR /source
COPY pyproject.toml README.md ./
COPY streamproc streamproc
RUN /opt/venv/bin/pip install --no-cache-dir ".[grpc,registry]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home streamproc && install -d -o streamproc -g streamproc /data
COPY --from=build /opt/venv /opt/venv
COPY topologies /app/topologies
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1 STREAMPROC_DATA_DIR=/data/streamproc
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["streamproc"]
CMD ["--help"]
